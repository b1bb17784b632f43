//! The class in a ticket's name. It covers the owner's uid, so the text that is hashed is pinned.

use super::host;
use crate::reap::node::owner;
use crate::rig::*;

const PLAIN: &str = concat!(
    r#"[{"count":null,"exactly":null,"among":null,"exclude":null,"visible":null,"inherited":[],"#,
    r#""model":null,"parent":null,"parent_tag":null,"terms":{"owner":UID,"mem":null,"stack":null,"#,
    r#""min_free":null,"max_util":null,"max_used":{"mib":1024},"existing_use":"avoid","#,
    r#""passes_holds":false,"caps":[],"timing":{"limit":null,"deadline":null,"#,
    r#""grace":{"secs":30,"nanos":0},"preemptible":false,"first":false}}},[],null,null]"#
);

/// A request, and what it has in place of a part of [`PLAIN`].
const CLASSES: &[(&str, &str, &str)] = &[
    ("gpu-exec --tag t --note n -w 1h", "", ""),
    ("gpu-exec --deadline 1h", "", ""),
    ("gpu-exec -n 1-2", r#""count":null"#, r#""count":{"Between":[1,2]}"#),
    ("gpu-exec -n all", r#""count":null"#, r#""count":"All""#),
    ("gpu-exec -d 1", r#""exactly":null"#, r#""exactly":[{"Index":{"gpu":1}}]"#),
    ("gpu-exec --among GPU-a1", r#""among":null"#, r#""among":[{"Prefix":"GPU-a1"}]"#),
    ("gpu-exec --exclude 3:0", r#""exclude":null"#, r#""exclude":[{"Index":{"gpu":3,"mig":0}}]"#),
    (
        "env CUDA_VISIBLE_DEVICES=1 gpu-exec",
        r#""visible":null,"inherited":[]"#,
        r#""visible":"1","inherited":[["CUDA_VISIBLE_DEVICES","1"]]"#,
    ),
    ("gpu-exec --model H100", r#""model":null"#, r#""model":"H100""#),
    ("gpu-exec -m 2G", r#""mem":null"#, r#""mem":{"mib":2048}"#),
    ("gpu-exec -m 25%", r#""mem":null"#, r#""mem":{"millionths":250000}"#),
    ("gpu-exec --stack", r#""stack":null"#, r#""stack":500000"#),
    ("gpu-exec --min-free 2G", r#""min_free":null"#, r#""min_free":{"mib":2048}"#),
    ("gpu-exec --max-util 10", r#""max_util":null"#, r#""max_util":100000"#),
    ("gpu-exec --max-used 2G", "1024", "2048"),
    ("gpu-exec -t 1h", r#""limit":null"#, r#""limit":{"secs":3600,"nanos":0}"#),
    ("gpu-exec -k 0", r#"{"secs":30,"nanos":0}"#, "null"),
    ("gpu-exec --preemptible", r#""preemptible":false"#, r#""preemptible":true"#),
    ("gpu-exec --first", r#""first":false"#, r#""first":true"#),
    ("gpu-exec --settle 5", "null,null]", r#"null,{"secs":5,"nanos":0}]"#),
    ("env -C / gpu-exec --gate true", "[],null,null]", r#"["true"],{"Unix":[47]},null]"#),
];

/// 64-bit FNV-1a.
fn hash(text: &str) -> String {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in text.bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    format!("{hash:016x}")
}

#[test]
fn a_ticket_has_the_class_that_it_always_had() {
    let mut changed = Vec::new();
    for (request, plain, instead) in CLASSES {
        let rig = host();
        rig.ok("gpu-claim -d 0-2 --for 1h && gpu-claim -d 3:0 --for 1h");
        let waiter = rig.ordinary(&format!("{request} true")).start().waiting();
        let text = PLAIN.replace(plain, instead).replace("UID", &owner().to_string());
        if rig.ticket_of(&waiter).split('.').nth(2) != Some(&hash(&text)) {
            changed.push(request);
        }
    }
    assert!(changed.is_empty(), "these have another class: {changed:#?}");
}
