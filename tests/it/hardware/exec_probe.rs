//! Devices that a site's own command lists.

use crate::reap::node::{KILL, Node, assert_alive};
use crate::rig::*;

const HEADER: &str = "index,uuid,name,mem_total_mib,mem_used_mib,util_pct,pids,fault";
const TWO_IDLE: &str = "0,NPU-a,Ascend,65536,10,0,,\n1,NPU-b,Ascend,65536,10,0,,\n";

/// A host whose command prints `etc/table`. Its fake NVML has one GPU, which must stay unused.
fn host(table: impl AsRef<[u8]>) -> Rig {
    let rig = Rig::new(1);
    rig.config("probe = 'exec:sh probe.sh'\nvisible_variable = 'NPUS'");
    rig.write("etc/probe.sh", "cat table");
    rig.write("etc/table", table);
    rig
}

fn with_header(rows: &str) -> String {
    format!("{HEADER}\n{rows}")
}

#[test]
fn a_job_gets_the_sites_variable_with_each_devices_export() {
    let rig = host("index,uuid,export\n1,a1,\"0,1\"\n4,a2,\"2,3\"\n5,a3,\n");
    let line = "gpu-exec -n all sh -c 'echo $NPUS ${CUDA_VISIBLE_DEVICES-unset} $GPU_COUNT'";
    assert_eq!(rig.ok(line), "0,1,2,3,5 unset 3");
    assert_eq!(rig.ok("gpu-claim -d 4 --for 1h --tag a"), "2,3");
    assert_eq!(rig.ok("gpu-claim --renew a --format vars | head -n 1"), "NPUS=2,3");
    assert_eq!(
        rig.tool("gpu-claim -d 4 -w 0 --format env").run().stdout.trim(),
        "export NPUS=; false"
    );
}

#[test]
fn an_inherited_variable_narrows_the_choice_and_claims_nest() {
    let rig = host(with_header(TWO_IDLE));
    assert_eq!(rig.ok("NPUS=1 CUDA_VISIBLE_DEVICES= gpu-exec printenv NPUS"), "1");
    assert_eq!(rig.ok("gpu-exec -d NPU-b gpu-exec -w 0 -m 1G printenv NPUS"), "1");
    assert_eq!(rig.ok("gpu-exec -d 1 --uuid gpu-exec -w 0 printenv NPUS"), "1");
    rig.sh("NPUS= gpu-exec true").run().fails(75, "NPUS=\"\" hides every GPU");
    rig.tool("gpu-exec NPUS=0 true").run().fails(125, "setting NPUS");
}

#[test]
fn processes_memory_and_faults_each_keep_a_device_from_being_idle() {
    let pid = std::process::id();
    let rows =
        format!("0,a,,64,0,,{pid},\n1,b,,65536,9000,,,\n2,c,,ERR,ERR,,,too hot\n3,d,,,,,,ok\n");
    let rig = host(with_header(&rows));
    assert_eq!(rig.column("devices", "state"), "busy busy error idle");
    assert!(rig.column("devices", "reason").contains("too hot"));
    assert_eq!(rig.ok("gpu-exec -w 0 printenv NPUS"), "3");
}

#[test]
fn shares_fit_by_the_listed_memory() {
    let rig = host("index,uuid,mem_total_mib\n0,a,10240\n");
    rig.ok("gpu-claim -m 4G --for 1h && gpu-claim -m 4G --for 1h");
    rig.tool("gpu-claim -m 4G -w 0").run().fails(1, "not obtained");
}

#[test]
fn a_table_reads_the_same_however_a_script_writes_it() {
    let clean = with_header("0,NPU-a,Big One,65536,9000,37,,\n1,NPU-b,Big One,65536,10,0,,\n");
    let list = "gpu-ls --csv -o index,uuid,name,state,mem_total_mib,mem_used_mib,util_pct";
    let rig = host(&clean);
    let expected = rig.ok(list);
    let loose = "# from npu-smi\n\nUUID, Index, Name, Mem Total [MiB], mem-used-mib, util_pct, pids, temp\n\
                 NPU-a, 0, \"Big One\", 65536 MiB, 9000.0, 37 %, [], 40\n\n,,\n\
                 NPU-b, 1, Big One, 65536MiB, 10, 0, N/A, 41";
    let utf16 = clean.encode_utf16().flat_map(u16::to_le_bytes);
    for table in [
        loose.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace(',', ";").into_bytes(),
        clean.replace(',', "\t").into_bytes(),
        clean.replace('\n', ",\n").into_bytes(),
        [0xff, 0xfe].into_iter().chain(utf16).collect(),
    ] {
        rig.write("etc/table", &table);
        assert_eq!(rig.ok(list), expected, "{}", String::from_utf8_lossy(&table));
    }
}

#[test]
fn nonsense_is_an_error_that_names_its_cause() {
    let rig = host("");
    for (table, cause) in [
        ("", "printed nothing"),
        ("index,uuid\n", "no row"),
        ("0,a\n", "no column `index`"),
        ("index,uuid\n\n# note\n0,a\n\n0,b\n", "line 6 repeats"),
        ("index,uuid\n0,a\n1,A\n", "line 3 repeats"),
        ("index,uuid,export\n0,a,1\n1,b,\n", "line 3 repeats"),
        ("index,uuid,export\n0,a,\"0,1\"\n1,b,\"1,2\"\n", "line 3 repeats"),
        ("index,uuid\n-1,a\n", "index is `-1`"),
        ("index,uuid\n1000,a\n", "up to 999"),
        ("index,uuid\n0,\n", "uuid is blank"),
        ("index,uuid,pids\n0,a\n", "too few cells"),
        ("index,uuid,pids\n0,a,12,13\n", "too many cells"),
        ("index,uuid,pids\n0,a,python\n", "pids has `python`"),
        ("index,uuid,pid\n0,a,12\n", "print pids"),
        ("index,uuid,gpu_pids\n0,a,12\n", "print pids"),
        ("index,uuid,hbm_used_mib\n0,a,9000\n", "print mem_used_mib"),
        ("index,uuid,mem_total_mib,mem_free_mib\n0,a,9000,1\n", "print mem_used_mib"),
        ("index,uuid,mem_used_mib\n0,a,9000\n", "no mem_total_mib"),
        ("index,uuid,mem_total_mib\n0,a,80G\n", "print a number"),
        ("index,uuid,mem_total_mib,mem_used_mib\n0,a,80,NaN\n", "print a number"),
        ("index;uuid;mem_total_mib\n0;a;65.536\n", "between thousands"),
        ("index,uuid,export\n0,a,$(id)\n", "its export"),
    ] {
        rig.write("etc/table", table);
        rig.tool("gpu-idle").run().fails(2, cause);
    }
}

#[test]
fn a_command_that_fails_hangs_or_floods_makes_nothing_idle() {
    let rig = host(with_header(TWO_IDLE));
    rig.ok("gpu-exec true");
    for (script, cause) in [
        ("cat table; echo no driver >&2; exit 1", "failed: no driver"),
        ("no-such-smi | cat", "no-such-smi"),
        ("cat table; sleep 600", "no answer in"),
        ("cat table; yes", "more than 1024 KiB"),
    ] {
        rig.write("etc/probe.sh", script);
        rig.tool("env GPU_PROBE_TIMEOUT=2 gpu-idle").run().fails(2, cause);
        rig.tool("env GPU_PROBE_TIMEOUT=2 gpu-exec true").run().fails(125, cause);
    }
}

#[test]
fn a_waiter_outlasts_a_failing_command_and_starts_when_a_device_is_free() {
    let rig = host(with_header("0,a,,65536,9000,,,\n"));
    let waiter = rig.tool("gpu-exec printenv NPUS").start().waiting();
    rig.write("etc/probe.sh", "touch $RIG/work/failed; exit 1");
    eventually("the command has failed", || rig.path("work/failed").exists());
    rig.write("etc/table", with_header("0,a,,65536,0,,,\n"));
    rig.write("etc/probe.sh", "cat table");
    assert_eq!(waiter.finish().stdout.trim(), "0");
}

#[test]
fn gpu_reap_ends_a_listed_process_and_nothing_without_pids() {
    let rig = host("index,uuid,mem_total_mib,mem_used_mib\n0,a,65536,9000\n");
    rig.config(&format!(
        "probe = 'exec:sh probe.sh'\n[reap]\nsendmail = '/bin/true'\nsyslog_socket = '{0}/log'\nterminals = '{0}'",
        rig.path("work").display()
    ));
    let mut squatter = rig.ordinary("sh -c 'echo here; exec cat'").start().ready();
    let reap = "gpu-reap --source claims --kill --grace 0";
    rig.tool(reap).run().fails(2, "pids column");
    rig.write("etc/table", format!("index,uuid,pids\n0,a,{}\n", squatter.pid()));
    rig.ordinary("gpu-claim --adopt --for 1h --tag mine").run().ok();
    rig.ok(reap);
    assert!(is_running(squatter.pid()));
    rig.ordinary("gpu-claim --release mine").run().ok();
    rig.tool(reap).run();
    squatter.exit();
    assert_eq!(squatter.finish().code(), 143);
}

#[test]
fn a_mistake_in_the_settings_is_named() {
    let rig = Rig::new(1);
    for (line, cause) in [
        ("probe = 'intel'", "give auto, nvidia, amd or exec:CMD"),
        ("probe = 'exec: '", "no command"),
        ("visible_variable = 'A;B'", "not a variable's name"),
    ] {
        rig.config(line);
        rig.tool("gpu-idle").run().fails(2, cause);
    }
}

#[test]
fn a_lease_never_names_another_device_when_its_own_breaks_or_goes() {
    let rig = host("index,uuid,export,fault\n0,a,1,\n1,b,0,\n");
    assert_eq!(rig.ok("gpu-claim -d 0 --for 1h --tag mine"), "1");
    rig.write("etc/table", "index,uuid,export,fault\n0,a,1,too hot\n1,b,0,\n");
    assert_eq!(rig.ok("gpu-claim --renew mine"), "1");
    rig.write("etc/table", "index,uuid,export,fault\n0,b,0,\n");
    assert_eq!(rig.ok("gpu-claim --renew mine"), "absent");
}

#[test]
fn a_uuid_that_would_be_read_as_an_index_is_neither_given_nor_taken() {
    let rig = host("index,uuid\n0,1\n1,0000:9a:00.0\n");
    assert_eq!(rig.ok("gpu-exec -d 1 --uuid printenv NPUS"), "1");
    assert_eq!(rig.ok("NPUS=1 gpu-exec -n all printenv NPUS"), "1");
}

#[test]
fn a_service_is_excused_only_where_its_growth_would_show() {
    let rig = host("");
    rig.config("probe = 'exec:sh probe.sh'\nservices = ['cat']");
    let service = rig.ordinary("cat").start();
    let pid = service.pid();
    rig.write(
        "etc/table",
        format!("index,uuid,mem_total_mib,mem_used_mib,pids\n0,a,65536,99,{pid}"),
    );
    eventually("the service is excused", || rig.column("devices", "state") == "idle");
    rig.write("etc/table", format!("index,uuid,mem_total_mib,pids\n0,a,65536,{pid}"));
    assert_eq!(rig.column("devices", "state"), "busy");
}

#[test]
fn pids_that_are_not_available_are_not_taken_for_none() {
    let rig = host("index,uuid,pids\n0,a,-\n");
    rig.config(&format!(
        "probe = 'exec:sh probe.sh'\n[reap]\nsendmail = '/bin/true'\nsyslog_socket = '{0}/log'\nterminals = '{0}'",
        rig.path("work").display()
    ));
    rig.ok("gpu-reap --source claims");
    rig.write("etc/table", "index,uuid,pids\n0,a,[N/A]\n");
    rig.tool("gpu-reap --source claims").run().fails(2, "lists no processes");
}

#[test]
fn a_job_whose_own_device_lists_no_processes_is_not_ended_for_a_context_on_another() {
    let node = Node::new(0);
    node.configure("probe = 'exec:cat table'", "");
    let mut job = node.ordinary(HOLD).start().ready();
    node.write("etc/table", format!("index,uuid,pids\n0,a,[N/A]\n1,b,{}\n", job.pid()));
    node.claim("-d 0 --for 1h");
    node.expect(KILL, 2, &[(job.pid(), "unjudged")]);
    assert_alive(&mut job);
}
