//! The fuzzer's way in to what goes over a connection.

use super::wire::{CHUNK, Note, ToAgent, ToCaller, receive, send};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads the bytes as each end would.
pub fn replay_messages(bytes: &[u8]) {
    replay::<ToAgent>(bytes);
    replay::<ToCaller>(bytes);
    let _ = serde_json::from_slice::<Note>(bytes);
}

/// Whatever has been received can be sent, and is then received as the same.
fn replay<T: Serialize + DeserializeOwned>(mut stream: &[u8]) {
    while let Some((message, bytes)) = receive::<T>(&mut stream) {
        assert!(bytes.len() <= CHUNK);
        let (mut sent, mut again) = (Vec::new(), Vec::new());
        send(&mut sent, &message, &bytes).expect("memory can be written");
        let (message, bytes) = receive::<T>(&mut &sent[..]).expect("it is a message");
        send(&mut again, &message, &bytes).expect("memory can be written");
        assert_eq!(sent, again);
    }
}
