//! What must hold on any host, checked on random ones.

use super::*;
use gpu_core::model::{Claim, Device, GpuProcess, Mib, Role, Uuid};
use gpu_core::sys::process::Identity;
use gpu_core::sys::{Pid, Uid};
use jiff::Timestamp;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

const GPUS: u32 = 4;
const USERS: u32 = 3;
const PIDS: u32 = 9;

#[derive(Clone, Debug)]
struct World {
    host: Host,
    uses: Vec<Use>,
    answers: SourceAnswers,
}

impl World {
    /// The PIDs that `--kill` would signal.
    fn offenders(&self) -> BTreeSet<Pid> {
        let exemptions = Exemptions {
            first_ordinary_user: Uid(1000),
            users: Vec::new(),
            commands: Vec::new(),
            kill_containers: true,
            overstay: None,
        };
        let Self { host, uses, answers } = self;
        let traces = &Traces::default();
        let findings = judge(&Case { host, uses, answers, traces, exemptions: &exemptions });
        findings.iter().filter_map(Finding::offender).map(|id| id.pid).collect()
    }

    /// Whether a claim covers the use, or a count that is enough for all who share it.
    fn reserves(&self, used: &Use) -> bool {
        let claimed = |claim: &Claim| {
            claim.devices[0].uuid == used.uuid && Some(claim.owner) == used.process.owner()
        };
        let allotted = |allotment: &Allotment| {
            let members = self.uses.iter().filter(|other| belongs(other, &allotment.to));
            let devices: BTreeSet<Index> = members.map(|other| other.index).collect();
            belongs(used, &allotment.to) && devices.len() <= allotment.devices
        };
        self.host.claims.iter().any(claimed) || self.answers.allotments.iter().any(allotted)
    }
}

fn uuid(gpu: u32) -> Uuid {
    format!("GPU-{gpu}abc").parse().unwrap()
}

fn user(number: u32) -> Uid {
    Uid(1000 + number % USERS)
}

fn id(pid: u32) -> ProcessId {
    ProcessId { pid: Pid(pid + 1), start_ticks: u64::from(pid * 7 % 5) }
}

fn uses() -> impl Strategy<Value = Vec<Use>> {
    let one = |((gpu, pid), mib)| Use {
        index: Index::of_gpu(gpu),
        uuid: uuid(gpu),
        process: GpuProcess {
            pid: id(pid).pid,
            memory: Some(Mib(mib)),
            role: Role::Compute,
            is_trace: false,
            identity: Some(Identity {
                id: id(pid),
                owner: user(pid),
                name: "python".into(),
                started: Timestamp::UNIX_EPOCH,
            }),
        },
        lineage: vec![id(pid)],
        in_container: pid == 0,
        started_under: None,
    };
    btree_map((0..GPUS, 0..PIDS), 1..4u64, 0..12)
        .prop_map(move |all| all.into_iter().map(one).collect())
}

fn claim() -> impl Strategy<Value = Claim> {
    (0..GPUS, 0..USERS).prop_map(|(gpu, owner)| {
        let file = json!({
            "version": 1, "id": "0123456789ab", "kind": "lease", "origin": "claim",
            "extent": "whole", "started": Timestamp::UNIX_EPOCH,
            "devices": [{ "uuid": uuid(gpu), "index": Index::of_gpu(gpu) }],
        });
        Claim { owner: user(owner), ..serde_json::from_value(file).unwrap() }
    })
}

fn allotment() -> impl Strategy<Value = Allotment> {
    let job =
        vec((0..PIDS).prop_map(id), 0..5).prop_map(|ids| Grantee::Job(ids.into_iter().collect()));
    let user = (0..USERS).prop_map(|number| Grantee::User(user(number)));
    (prop_oneof![job, user], 0..4usize).prop_map(|(to, devices)| Allotment {
        name: "a grant".into(),
        to,
        devices,
    })
}

fn world() -> impl Strategy<Value = World> {
    (uses(), vec(claim(), 0..3), vec(allotment(), 0..4)).prop_map(|(uses, claims, allotments)| {
        let device = |gpu| Device::new(Index::of_gpu(gpu), uuid(gpu), "H100".into());
        let mut host = Host::default();
        (host.gpus.devices, host.claims) = ((0..GPUS).map(device).collect(), claims);
        World { host, uses, answers: SourceAnswers { allotments, ..SourceAnswers::default() } }
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_process_that_a_reservation_covers_is_never_an_offender(world in world()) {
        let offenders = world.offenders();
        for used in world.uses.iter().filter(|used| world.reserves(used)) {
            prop_assert!(!offenders.contains(&used.process.pid), "{used:?}");
        }
    }

    #[test]
    fn a_failed_source_leaves_no_offender(mut world in world(), answered in 0..4usize) {
        world.answers.allotments.truncate(answered);
        world.answers.failure = Some("it is down".into());
        prop_assert_eq!(world.offenders(), BTreeSet::new());
    }

    #[test]
    fn with_no_reservation_every_process_offends(mut world in world()) {
        (world.host.claims, world.answers) = Default::default();
        let all = world.uses.iter().map(|used| used.process.pid).collect();
        prop_assert_eq!(world.offenders(), all);
    }
}
