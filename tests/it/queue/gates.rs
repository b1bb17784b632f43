//! What stands in the way of new claims: the shipped gate, gates in general, and hold files.

mod lifecycle_broker {
    use crate::rig::*;
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::process::Command;
    use std::time::Duration;

    const FREE: &str = r#"{"status":{"blocked":null,"active":null}}"#;
    const BLOCKED: &str = r#"{"status":{"blocked":{"reason":"disk\nrepair"},"active":null}}"#;
    const ACTIVE: &str = r#"{"status":{"blocked":null,"active":{"phase":"draining"}}}"#;

    /// A stand-in on a private socket. The test plays its part, a connection at a time.
    struct Broker {
        rig: Rig,
        listener: UnixListener,
    }

    impl Broker {
        fn new() -> Self {
            let rig = Rig::new(2);
            rig.install(&repository("contrib/gates/lifecycle-broker"), "bin/lifecycle-broker");
            let listener = UnixListener::bind(rig.path("broker")).unwrap();
            listener.set_nonblocking(true).unwrap();
            Self { rig, listener }
        }

        fn client(&self, words: &str) -> Command {
            let mut command = self.rig.tool(words);
            command.env("GPUQ_DAOS_SOCKET", self.rig.path("broker"));
            command
        }

        fn question(&self) -> UnixStream {
            let mut accepted = None;
            eventually("the gate connects", || {
                accepted = self.listener.accept().ok();
                accepted.is_some()
            });
            let (stream, mut question) = (accepted.unwrap().0, String::new());
            BufReader::new(&stream).read_line(&mut question).unwrap();
            assert_eq!(question, "{\"action\":\"status\"}\n");
            stream
        }

        /// The connection stays open, so the gate must not wait for its end.
        fn verdict_on(&self, answer: &str) -> Finished {
            let gate = self.client("lifecycle-broker").start();
            let mut stream = self.question();
            let _ = writeln!(stream, "{answer}");
            gate.finish()
        }
    }

    #[track_caller]
    fn assert_shut(gate: Finished, reason: &str) {
        let shape = (gate.code(), gate.stdout.lines().count(), gate.stderr.as_str());
        assert_eq!(shape, (1, 1, ""), "{gate:?}");
        assert!(gate.stdout.contains(reason), "{gate:?}");
    }

    #[test]
    fn a_free_broker_opens_the_gate() {
        assert_eq!(Broker::new().verdict_on(FREE).ok(), "");
    }

    #[test]
    fn a_blocked_or_active_broker_gives_its_reason() {
        let broker = Broker::new();
        assert_shut(broker.verdict_on(BLOCKED), "blocked: disk repair");
        assert_shut(broker.verdict_on(ACTIVE), "active: draining");
        let vague = r#"{"status":{"blocked":{},"active":null}}"#;
        assert_shut(broker.verdict_on(vague), "blocked: no reason given");
    }

    #[test]
    fn a_malformed_answer_shuts_the_gate() {
        let broker = Broker::new();
        for answer in [
            "",
            "ready",
            "[]",
            r#"{"status":null}"#,
            r#"{"status":{"blocked":null}}"#,
            r#"{"status":{"blocked":false,"active":null}}"#,
            &"[".repeat(50_000),
        ] {
            assert_shut(broker.verdict_on(answer), "malformed answer");
        }
        let padded = " ".repeat(100_000) + FREE;
        assert_shut(broker.verdict_on(&padded), "longer than 64 KiB");
    }

    #[test]
    fn a_broker_that_hangs_up_or_is_absent_shuts_the_gate() {
        let broker = Broker::new();
        let gate = broker.client("lifecycle-broker").start();
        drop(broker.question());
        assert_shut(gate.finish(), "malformed answer");
        std::fs::remove_file(broker.rig.path("broker")).unwrap();
        assert_shut(broker.client("lifecycle-broker").run(), "No such file");
    }

    #[test]
    fn a_silent_broker_is_given_up_on() {
        let broker = Broker::new();
        let gate = broker.client("lifecycle-broker").start();
        let _open = broker.question();
        assert_shut(gate.finish(), "no answer");
    }

    #[test]
    fn a_dribbling_broker_is_given_up_on() {
        let broker = Broker::new();
        let gate = broker.client("lifecycle-broker").start();
        let mut stream = broker.question();
        // The pause is the fault being played. The dribble ends when the gate hangs up.
        std::thread::spawn(move || {
            while stream.write_all(b" ").is_ok() {
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        assert_shut(gate.finish(), "no answer");
    }

    #[test]
    fn a_job_waits_for_its_device_and_the_broker_and_is_told_the_time_left() {
        let broker = Broker::new();
        let holder = broker.rig.holder("-d 0", "0");
        let job = "sh -c 'echo $CUDA_VISIBLE_DEVICES $GPU_TIME_LEFT'";
        let words = format!("gpu-exec -d 0 --gate lifecycle-broker --deadline 1h -- {job}");
        let mut job = broker.client(&words).start();
        writeln!(broker.question(), "{FREE}").unwrap();
        // It asks again only if the open gate was not enough.
        writeln!(broker.question(), "{ACTIVE}").unwrap();
        holder.finish().ok();
        writeln!(broker.question(), "{ACTIVE}").unwrap();
        let mut last = broker.question();
        assert!(broker.rig.column("queue", "reason").contains("active: draining"));
        assert_eq!(job.line_so_far(), None);
        writeln!(last, "{FREE}").unwrap();
        let output = job.finish().ok();
        let left: u32 = output.strip_prefix("0 ").unwrap().parse().unwrap();
        assert!((1..3600).contains(&left), "{output}");
    }
}

mod any_gate {
    use crate::rig::*;

    /// A gate called `door`, shut until `work/open` exists.
    fn rig_with_door(gpus: usize) -> Rig {
        let rig = Rig::new(gpus);
        rig.script("door", "test -e $RIG/work/open || { echo not yet; echo detail; exit 1; }");
        rig
    }

    #[test]
    fn the_first_line_of_output_is_the_reason_and_the_job_runs_once_it_opens() {
        let rig = rig_with_door(1);
        let mut job = rig.job("--gate 'door secret'");
        let line = job.says("waiting for");
        assert!(line.ends_with("gate door: not yet"), "{line}");
        assert_eq!(rig.column("claims", "id"), "");
        assert!(!rig.ok("gpu-ls queue --json").contains("secret"));
        rig.write("work/open", "");
        assert_eq!(job.line(), "0");
        job.finish().ok();
    }

    #[test]
    fn every_tool_needs_every_gate_open() {
        let rig = rig_with_door(1);
        let gates = "-w 0 --gate true --gate door";
        rig.tool(&format!("gpu-exec {gates} echo ran")).run().fails(75, "not yet");
        rig.tool(&format!("gpu-claim {gates}")).run().fails(1, "not yet");
        assert_eq!(rig.tool(&format!("gpu-idle -q {gates}")).run().code(), 1);
        rig.write("work/open", "");
        assert_eq!(rig.ok(&format!("gpu-idle {gates}")), "0");
    }

    #[test]
    fn a_gate_that_crashes_floods_or_is_missing_means_wait_until_the_deadline() {
        let rig = Rig::new(1);
        for (gate, reason) in [
            ("kill -KILL $$", "killed by signal 9"),
            ("exit 3", "exit status 3"),
            ("yes", "printed more than"),
            ("yes >&2", "printed more than"),
            ("no-such-gate", "not found"),
        ] {
            let gated = |flags| rig.tool(&format!("gpu-exec --gate '{gate}' {flags} echo ran"));
            gated("-w 0").run().fails(75, reason);
            let waited = gated("--deadline 0.3").run();
            assert_eq!((waited.code(), waited.stdout.as_str()), (75, ""), "{waited:?}");
        }
    }

    #[test]
    fn the_deadline_ends_a_hung_gate_and_its_children() {
        let rig = Rig::new(1);
        rig.config("gate_timeout = '1h'");
        rig.script("hang", "sleep 600 & echo $$ $! > pids; wait");
        rig.tool("gpu-exec --gate hang --deadline 3 echo ran").run().fails(75, "no answer in time");
        let pids: Vec<u32> =
            rig.read("work/pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        assert_eq!(pids.len(), 2);
        eventually("the gate is gone", || !pids.iter().copied().any(is_running));
    }

    #[test]
    fn a_gate_that_outlasts_gate_timeout_is_asked_again() {
        let rig = Rig::new(1);
        rig.config("gate_timeout = '0.3s'");
        let mut job = rig.job("--gate 'test -e open || sleep 600'");
        job.says("no answer in time");
        rig.write("work/open", "");
        assert_eq!(job.line(), "0");
        job.finish().ok();
    }

    #[test]
    fn the_configs_gates_are_found_beside_it_and_bind_every_request() {
        let rig = rig_with_door(1);
        rig.ok("mkdir -m 755 $RIG/etc/gates && mv $RIG/bin/door $RIG/etc/gates");
        rig.config("gates = ['true', 'door']");
        rig.ordinary("gpu-exec -w 0 --gate true echo ran").run().fails(75, "gate door: not yet");
        rig.write("work/open", "");
        assert_eq!(rig.ordinary("gpu-exec -w 0 echo ran").run().ok(), "ran");
    }

    #[test]
    fn a_nested_request_passes_the_configs_gates_but_not_its_own() {
        let rig = rig_with_door(1);
        rig.config("gates = ['door']");
        let nested = |flags| {
            rig.write("work/open", "");
            rig.ordinary(&format!("gpu-exec sh -c 'rm open; gpu-exec -w 0 {flags} echo ran'")).run()
        };
        assert_eq!(nested("").ok(), "ran");
        nested("--gate door").fails(75, "not yet");
    }

    #[test]
    fn a_gated_waiter_blocks_nobody() {
        let rig = rig_with_door(2);
        let _gated = rig.waiter("-n 2 --gate door");
        assert_eq!(rig.ok("gpu-exec -w 0 -n 2 printenv CUDA_VISIBLE_DEVICES"), "0,1");
    }
}

mod holds {
    use crate::rig::*;
    use std::os::unix::fs::symlink;

    fn try_once(rig: &Rig, flags: &str) -> Finished {
        rig.ordinary(&format!("gpu-exec -w 0 {flags} printenv CUDA_VISIBLE_DEVICES")).run()
    }

    #[test]
    fn a_hold_keeps_a_job_waiting_until_it_is_lifted() {
        let rig = Rig::new(2);
        rig.write("etc/hold", "driver upgrade\n");
        let mut job = rig.ordinary(&format!("gpu-exec {HOLD}")).start();
        job.says("on hold: driver upgrade");
        assert_eq!(rig.column("devices", "state"), "maintenance maintenance");
        std::fs::remove_file(rig.path("etc/hold")).unwrap();
        assert_eq!(job.line(), "0");
        job.finish().ok();
    }

    #[test]
    fn a_waiter_lets_go_of_the_driver_until_the_hold_is_lifted() {
        let rig = Rig::new(2);
        let running = rig.holder("-n 2", "0,1");
        rig.script("count-look", "echo >> looks");
        let mut job = rig.ordinary(&format!("gpu-exec --gate count-look {HOLD}")).start().waiting();
        rig.write("etc/hold", "driver upgrade");
        running.finish().ok();
        eventually("the probe ends", || rig.probes().is_empty());

        rig.record_calls();
        let looks = rig.read("work/looks").len();
        eventually("the waiter looks twice more", || rig.read("work/looks").len() >= looks + 2);
        assert_eq!(rig.callers("nvml"), [0; 0]);

        // What it remembers of the devices must not decide the grant.
        let _came_meanwhile = rig.squatter("0", 100);
        std::fs::remove_file(rig.path("etc/hold")).unwrap();
        assert_eq!(job.line(), "1");
    }

    #[test]
    fn a_hold_on_an_index_or_uuid_leaves_the_other_devices() {
        let rig = Rig::new(3);
        rig.write("etc/hold.0", "fan");
        rig.write(&format!("etc/hold.{}", Scene::with_gpus(3).gpus[1].uuid), "memory errors");
        assert_eq!(rig.column("devices", "state"), "maintenance maintenance idle");
        assert_eq!(try_once(&rig, "").ok(), "2");
        try_once(&rig, "-d 0").fails(75, "fan");
        try_once(&rig, "-d 1").fails(75, "memory errors");
    }

    #[test]
    fn the_reason_is_text_or_json_as_any_editor_saves_it() {
        let rig = Rig::new(1);
        for content in [
            "new fans",
            "\n new fans \nback on Monday\n",
            "\u{feff}new fans\r\nback on Monday\r\n",
            r#"{"by": "ops", "reason": "new fans"}"#,
            "\u{feff}{\r\n  \"reason\": \"new fans\"\r\n}\r\n",
        ] {
            rig.write("etc/hold", content);
            assert_eq!(rig.column("devices", "reason"), "on hold: new fans", "{content:?}");
        }
    }

    #[test]
    fn a_hold_whose_reason_cannot_be_read_still_holds() {
        for make in [
            "touch hold",
            "echo {} > hold",
            "mkdir hold",
            "mkfifo hold",
            "ln -s hold hold",
            "echo private > hold; chmod 0 hold",
            "head -c 1000000 /dev/zero > hold",
        ] {
            let rig = Rig::new(1);
            rig.ok(&format!("cd $RIG/etc; {make}"));
            try_once(&rig, "").fails(75, "on hold: see ");
        }
    }

    #[test]
    fn a_symlink_holds_only_while_its_target_exists() {
        for name in ["etc/hold", "etc/hold.0"] {
            let rig = Rig::new(1);
            symlink(rig.path("flag"), rig.path(name)).unwrap();
            assert_eq!(try_once(&rig, "").ok(), "0");
            rig.write("flag", "backup");
            try_once(&rig, "").fails(75, "on hold: backup");
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn only_root_passes_a_hold_and_only_for_itself() {
        let rig = Rig::new(2);
        rig.write("etc/hold", "burn-in");
        rig.ordinary("gpu-claim -w 0").run().fails(1, "burn-in");
        rig.tool("gpu-claim -w 0 --user nobody").run().fails(1, "burn-in");
        assert_eq!(rig.ok("gpu-claim -w 0"), "0");
    }

    #[test]
    #[ignore = "needs root"]
    fn root_takes_a_held_gpu_only_if_no_other_is_free() {
        let rig = Rig::new(2);
        rig.write("etc/hold.0", "fan");
        assert_eq!(rig.ok("gpu-claim -w 0"), "1");
        assert_eq!(rig.ok("gpu-claim -w 0"), "0");
    }

    #[test]
    fn a_running_job_and_its_nested_requests_go_on_under_a_hold() {
        let rig = Rig::new(2);
        let script = "echo started; read go; gpu-exec -w 0 printenv CUDA_VISIBLE_DEVICES";
        let mut job = rig.ordinary(&format!("gpu-exec sh -c '{script}'")).start().ready();
        rig.write("etc/hold", "draining");
        assert_eq!(rig.column("devices", "state"), "claimed maintenance");
        job.send("\n");
        assert_eq!(job.finish().ok(), "0");
    }
}
