//! Claims that must not overlap when leases, renewals, clocks or the state folder go wrong.
