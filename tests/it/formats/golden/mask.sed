# What differs from run to run. The rig's folder and the uid are masked after these.
s/"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?Z"/TIME/g
s/\bc[0-9a-f]{13}\b/ID/g
s/"(pid|start_ticks|waited_ms|pid_namespace)":[0-9]+/"\1":N/g
s/"processes":\[\[[0-9]+,/"processes":[[N,/g
s/"limit_us":"00[1-9][0-9]{15}"/"limit_us":"00MICROSECONDS"/g
s/"boot":"[0-9a-f]{16}"/"boot":HASH/g
s/"(pipe|token)":"[0-9a-f]{16}"/"\1":HASH/g
# These only shorten what the fake driver's UUIDs have in common.
s/b1c2d3-1111-2222-3333-444444444444/…/g
# Fields that 0.2.0 does not write, and ignores. The samples of format 1.2 pin them.
s/,"(is_open_ended|is_detached|detached)":true//g
s/,"clock":\{[^}]*\},"arrived":TIME//
s/,"booked":\{"at":TIME,"clock":\{[^}]*\}\}//
