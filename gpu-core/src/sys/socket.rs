//! Unix sockets with abstract names. Such a name is no file: it is free again the moment its socket
//! closes, so nothing is ever left to clean up.

use super::{Pid, Uid};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Ok(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?)
}

/// Takes the name. Nobody can connect until somebody calls [`listen`].
pub(crate) fn bind(name: &str) -> io::Result<OwnedFd> {
    let bound = new_socket()?;
    socket::bind(bound.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(bound)
}

/// Makes the caller the peer that clients see. The listener never blocks.
pub(crate) fn listen(bound: OwnedFd) -> io::Result<UnixListener> {
    socket::listen(&bound, Backlog::MAXCONN)?;
    Ok(bound.into())
}

/// Refuses further connections. Closing would not, if the process that bound the name was stopped
/// before it had closed its own copy.
pub(crate) fn stop_listening(listener: &UnixListener) {
    let _ = socket::shutdown(listener.as_raw_fd(), socket::Shutdown::Both);
}

/// Connects to the name. It fails, rather than waits, if the listener has too many others waiting.
pub(crate) fn connect(name: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::from(new_socket()?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// Returns who is at the other end, as the kernel tells it.
pub(crate) fn peer(stream: &UnixStream) -> io::Result<(Pid, Uid)> {
    let credentials = socket::getsockopt(stream, PeerCredentials)?;
    Ok((Pid(credentials.pid() as u32), Uid(credentials.uid())))
}
