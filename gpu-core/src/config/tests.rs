use super::*;
use crate::model::text::decode;

fn parse(text: &str) -> Result<Config> {
    Config::parse(DEFAULT_PATH.as_ref(), text)
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(format!("{:?}", parse("# nothing").unwrap()), format!("{:?}", Config::default()));
}

#[test]
fn keys_and_values_may_be_spelt_as_people_type_them() {
    let text = "Max-Lease = 90\ngate_timeout = 1.5\nstartup_time = 00:02:00\ngates = true\n\
        max_gpus_per_user = ' 2 '\nscheduler_environment = 'A=b=c'\nslurm_devices = 3\n\
        [REAP]\nKill-After = 5";
    let mut config = parse(text).unwrap();
    assert_eq!(config.max_lease, Some(Duration::from_secs(90)));
    assert_eq!(config.gate_timeout, Duration::from_millis(1500));
    assert_eq!(config.startup_time, Duration::from_secs(120));
    assert_eq!(config.gates, ["true"]);
    assert_eq!(config.max_gpus_per_user, Some(2));
    assert_eq!(config.scheduler_environment, [("A".into(), "b=c".into())]);
    assert_eq!(config.slurm_devices, Some("3".parse().unwrap()));
    let kill_after = config.reap.one("kill_after", positive_duration);
    assert_eq!(kill_after, Some(Duration::from_secs(5)));
    config.reap.finish().fail_on_a_mistake().unwrap();
}

#[test]
fn a_mistake_is_named_by_its_key_or_its_line() {
    for (text, start) in [
        ("max_lease = 0", "max_lease = \"0\": zero is too short"),
        ("max_lease = [1]", "`max_lease` takes one value; write max_lease = \"value\""),
        ("gates = [['a']]", "`gates` takes one value"),
        ("scheduler_environment = ['A=b', 'c']", "scheduler_environment = \"c\": not an assign"),
        ("reap = 1", "`reap` is a section; write [reap]"),
        ("max-lease = 1\nmax_lease = 2", "`max_lease` is set twice"),
        ("[reap]\nGRACE = 1\ngrace = 2", "`grace` is set twice"),
        ("path = '/a'", "unknown setting `path`; the settings are state_dir, history_dir, "),
        ("\nmax_lease = 2h", "line 2: "),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.starts_with(start), "{text}: {error}");
    }
}

#[test]
fn a_utf16_file_is_read_even_with_a_stray_newline_at_its_end() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved = "\u{FEFF}gates = 'é'\r\n".encode_utf16().flat_map(to_bytes);
        let bytes: Vec<u8> = saved.chain([b'\n']).collect();
        for bytes in [&bytes[..bytes.len() - 1], &bytes] {
            assert_eq!(parse(&decode(bytes)).unwrap().gates, ["é"]);
        }
    }
}
