//! A program written against gpu-core as it was first released, in commit 0e3046d.
//!
//! It must go on compiling as it is, and giving these results. So it builds the structs field by
//! field and matches the enums in full: a new field or variant would break such a program.
#![allow(deprecated, reason = "it uses the old names on purpose")]

use anyhow::Result;
use gpu_core::cli::select::SelectArgs;
use gpu_core::cli::table::printable_json;
use gpu_core::config::{Config, ConfigArgs, Section, absolute_path, positive_duration};
use gpu_core::scheduler::{Client, Job, sge, slurm};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Uid, text};
use gpu_core::{
    Ask, Available, Claim, Count, Decision, Extent, Fate, Held, Index, Kind, Label, List, Mib,
    Origin, Outcome, Purpose, Record, Site, Size, Slot, State, Taken, Upkeep, acquire, cli,
    covering, decide, explain, following, holder, in_order, look, parse_duration, parse_visible,
    refusal, resolve, show_duration, show_uuids, show_visible, status,
};
use jiff::Timestamp;
use std::time::Duration;
use tempfile::TempDir;

const HOUR: Duration = Duration::from_secs(3600);

/// A host with two declared devices of 24G, and folders of its own.
fn site() -> Result<(Site, TempDir)> {
    let folder = TempDir::new()?;
    let root = folder.path().display();
    let settings = format!(
        "declare = '2x24G'\nstate_dir = '{root}/state'\nhistory_dir = '{root}/history'\n\
         getgpu_dir = '{root}/getgpu'\n"
    );
    let path = folder.path().join("config.toml");
    std::fs::write(&path, settings)?;
    let config = Config::without_environment(&ConfigArgs { config: Some(path), state_dir: None })?;
    Ok((Site::new(config), folder))
}

fn ask(site: &Site, flags: SelectArgs) -> Result<Ask> {
    let selection = flags.ask_without_environment(&site.config, Uid::effective())?.selection;
    let (wait, deadline) = (Some(Duration::ZERO), Deadline::Never);
    Ok(Ask { selection, gates: Vec::new(), settle: None, wait, deadline, quiet: true })
}

fn purpose(origin: Origin, lease: Option<Duration>) -> Result<Purpose> {
    let label = Label { tag: Some("train".parse()?), note: None, command: None };
    Ok(Purpose { origin, lease, label, process: None, startup_time: Duration::from_secs(30) })
}

fn take(site: &mut Site, ask: &Ask, purpose: &Purpose) -> Result<Held> {
    match acquire(site, ask, purpose)? {
        Outcome::Obtained(Taken::New(held), _) => Ok(held),
        Outcome::Obtained(Taken::Existing(claim), _) => panic!("{} was there already", claim.id),
        Outcome::Refused(reason) => panic!("{reason}"),
    }
}

fn history(site: &Site) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    site.history.each(Timestamp::MAX, &site.ledger, |record| {
        records.push(record);
        Ok(())
    })?;
    Ok(records)
}

#[test]
fn a_lock_keeps_others_out_until_it_is_finished() -> Result<()> {
    let (mut site, _folder) = site()?;
    let one = ask(&site, SelectArgs::default())?;
    let both = ask(&site, SelectArgs { count: Some(Count::All), ..SelectArgs::default() })?;
    let mut held: Held = take(&mut site, &one, &purpose(Origin::Exec, None)?)?;
    assert_eq!((held.claim.kind, held.claim.extent), (Kind::Lock, Extent::Whole));
    match site.keep_up(&mut held)? {
        Upkeep::Intact => {}
        Upkeep::Republished | Upkeep::Released => panic!("nobody has touched the claim"),
    }

    let host = site.survey(Deadline::Never)?;
    let states = host.gpus.devices.iter().map(|gpu| status(&host, gpu, site.config.max_used).state);
    assert_eq!(states.collect::<Vec<_>>(), [State::Claimed, State::Idle]);
    let cover = covering(&host, &host.gpus.devices[0], Uid::effective(), &[]);
    assert_eq!(cover.map(|claim| &claim.id), Some(&held.claim.id));
    assert_eq!(cli::job_variables(&held.claim, &host, false)[0].1, "0");
    assert_eq!(parse_visible(&show_uuids(&held.claim.devices), &host.gpus), [Index::of_gpu(0)]);

    let request = resolve(&both.selection, &host)?;
    let names = |_: Uid| "alice".to_owned();
    match decide(&host, &request, None) {
        Decision::Wait(shortfall) => assert_eq!(shortfall.free, 1),
        Decision::Grant(grant) => panic!("granted {:?}", grant.slots),
    }
    let blocked = explain(&host, &request).into_iter().map(|(_, obstacle)| obstacle.is_some());
    assert_eq!(blocked.collect::<Vec<_>>(), [true, false]);
    assert!(following(&host, &request, names).contains("alice (train on 0"));
    assert!(in_order(&host, site.ledger.followers(host.now)?).is_empty());
    assert!(matches!(look(&mut site, &both)?, Outcome::Refused(_)));

    held.account.fate = Some(Fate::Exited);
    held.account.status = Some(3);
    site.finish(held);
    let Outcome::Obtained(Available { chosen, all }, host) = look(&mut site, &both)? else {
        panic!("the devices are still taken");
    };
    assert_eq!((show_visible(&chosen, &host.gpus), all.len()), ("0,1".into(), 2));
    let ends: Vec<_> = history(&site)?.iter().map(|record| (record.fate, record.status)).collect();
    assert_eq!(ends, [(Some(Fate::Exited), Some(3))]);
    Ok(())
}

#[test]
fn a_leased_share_is_found_again_renewed_and_released() -> Result<()> {
    let (mut site, _folder) = site()?;
    let (mem, exclude) = (Some(Size::Mib(Mib(6144))), Some("0".parse()?));
    let share = ask(&site, SelectArgs { mem, exclude, ..SelectArgs::default() })?;
    let purpose = purpose(Origin::Claim, Some(HOUR))?;
    let mut claim: Claim = take(&mut site, &share, &purpose)?.claim.clone();
    let Slot { uuid: _, index, mem_mib, capacity_mib } = claim.devices[0];
    assert_eq!((index.gpu, mem_mib, capacity_mib), (1, Some(Mib(6144)), Some(Mib(24576))));
    assert_eq!(claim.gpus(), 0.25);

    let Outcome::Obtained(Taken::Existing(again), host) = acquire(&mut site, &share, &purpose)?
    else {
        panic!("the tag did not find the claim");
    };
    assert_eq!(again.id, claim.id);
    let gpus = site.probe.read(Deadline::Never)?;
    let host = site.survey_with(gpus, host.now)?;
    assert_eq!(host.claims.len(), 1);
    assert_eq!(refusal(&share.selection, &host, Index::of_gpu(0)).as_deref(), Some("is excluded"));

    assert!(site.renew(&mut claim, Timestamp::now() + 3 * HOUR)?);
    assert!(site.survey_claims()?.claims[0].expires() > Some(Timestamp::now() + 2 * HOUR));
    site.release(&claim)?;
    assert!(site.survey_claims()?.claims.is_empty());
    assert_eq!(history(&site)?[0].fate, Some(Fate::Released));
    Ok(())
}

#[test]
fn a_request_that_can_never_be_met_is_an_error() -> Result<()> {
    let (mut site, _folder) = site()?;
    let none = ask(&site, SelectArgs { exclude: Some("0-1".parse()?), ..SelectArgs::default() })?;
    let error = resolve(&none.selection, &site.survey(Deadline::Never)?).unwrap_err();
    assert!(error.to_string().contains("excluded"), "{error}");
    Ok(())
}

#[test]
fn a_section_of_the_config_is_read_key_by_key() -> Result<()> {
    let text = "max_lease = '2h'\n[reap]\ngrace = 90\nsockets = '/a'\nmisspelt = 1";
    let config = Config::parse("config.toml".as_ref(), text)?;
    assert_eq!(config.max_lease.map(show_duration).as_deref(), Some("2h"));
    let mut reap: Section = config.reap.clone();
    assert_eq!(reap.one("grace", positive_duration)?, Some(parse_duration("1m30s")?));
    assert_eq!(reap.many("sockets", absolute_path)?, Some(vec!["/a".into()]));
    assert_eq!(
        reap.finish().unwrap_err().to_string(),
        "unknown setting `misspelt`; the settings are grace, sockets"
    );
    Ok(())
}

#[test]
fn text_is_read_and_shown_as_it_was() -> Result<()> {
    assert_eq!(text::decode(b"\xFF\xFE0\0-\x002\0").parse::<List>()?.0.len(), 3);
    assert_eq!(text::printable("a\nb"), "a\\nb");
    let value = serde_json::json!({"é\u{9b}": ["\"\n\u{7f}\u{202e}", 0.5, null]});
    assert_eq!(printable_json(&value), r#"{"é\u009b":["\"\n\u007f\u202e",0.5,null]}"#);
    Ok(())
}

// These fork or depend on who owns the state folder, so only their signatures are checked.
#[allow(dead_code, reason = "older compilers miss its use in an unnamed constant")]
type EndsBy = fn(Deadline) -> bool;
const _: fn(&str) -> bool = gpu_core::cli::progress::is_waiting_line;
const _: fn(&Client, &str) -> Result<Vec<sge::Listed>> = sge::jobs;
const _: fn(&Client) -> Result<Vec<Job>> = slurm::jobs;
const _: fn(&mut Site, Held, EndsBy) -> Result<()> = holder::detach;
const _: fn(&mut Site, Held, Vec<ProcessId>) -> Result<()> = holder::detach_until_exit;
const _: fn(&Held, ProcessId) -> Result<Pid> = holder::share_lock_until_exit;
const _: fn(&Site) -> Result<()> = |site| site.ledger.vouch();
const _: Duration = holder::UPKEEP;
