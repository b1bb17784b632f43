//! The man pages, completions and sample config say what the tools do.
//! `UPDATE_MANUALS=1 cargo test manuals` rewrites the generated parts.

use crate::rig::*;
use clap_complete::Shell;
use std::fs;

const BEGIN: &str = ".\\\" Generated from the clap definitions by tests/it/docs/manuals.rs.\n";
const END: &str = ".\\\" End of the generated part.\n";

fn commands() -> [clap::Command; 6] {
    [
        gpu_idle::command(),
        gpu_wait::command(),
        gpu_claim::command(),
        gpu_batch::command(),
        gpu_reap::command(),
        gpu_ls::command(),
    ]
}

fn text(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap_or_default()
}

fn assert_current(path: &str, wanted: &str) {
    if std::env::var_os("UPDATE_MANUALS").is_some() {
        fs::write(repository(path), wanted).unwrap();
    }
    assert!(text(path) == wanted, "{path} has drifted; run UPDATE_MANUALS=1 cargo test manuals");
}

fn options(command: clap::Command) -> String {
    let mut roff = Vec::new();
    clap_mangen::Man::new(command).render_options_section(&mut roff).unwrap();
    let tidy = |line: &str| match line.strip_prefix(".SH ").filter(|heading| *heading != "OPTIONS")
    {
        Some(heading) => {
            let heading = heading.trim_matches('"');
            format!(".SS {}{}\n", &heading[..1], heading[1..].to_lowercase())
        }
        None => format!("{}\n", line.trim_end().replace("\\*(Aq", "\\(aq")),
    };
    // mandoc objects to the breaks, and the page has no use for the preamble.
    let wanted = |line: &&str| {
        !line.is_empty() && ![".br", ".ie ", ".el "].iter().any(|start| line.starts_with(start))
    };
    String::from_utf8(roff).unwrap().lines().filter(wanted).map(tidy).collect()
}

#[test]
fn each_man_page_has_the_options_of_its_tool() {
    for command in commands() {
        let path = format!("man/{}.1", command.get_name());
        let page = text(&path);
        let (before, after) = (page.split_once(BEGIN).unwrap().0, page.split_once(END).unwrap().1);
        assert_current(&path, &format!("{before}{BEGIN}{}{END}{after}", options(command)));
    }
}

#[test]
fn the_completions_have_the_options_of_their_tools() {
    for mut command in commands() {
        let tool = command.get_name().to_owned();
        for (shell, file) in [
            (Shell::Bash, format!("{tool}.bash")),
            (Shell::Zsh, format!("_{tool}")),
            (Shell::Fish, format!("{tool}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &tool, &mut script);
            assert_current(
                &format!("contrib/completions/{file}"),
                &String::from_utf8(script).unwrap(),
            );
        }
    }
}

#[test]
fn each_man_page_has_exit_status_environment_and_examples() {
    let pages: Vec<_> =
        fs::read_dir(repository("man")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(pages.len(), 10);
    for path in pages {
        let page = fs::read_to_string(&path).unwrap();
        for section in ["EXIT STATUS", "ENVIRONMENT", "EXAMPLES"] {
            assert!(
                page.contains(&format!("\n.SH {section}\n")),
                "{} lacks {section}",
                path.display()
            );
        }
    }
}

#[test]
#[ignore = "needs mandoc, zsh and fish"]
fn mandoc_and_the_shells_accept_the_pages_and_completions() {
    let rig = Rig::new(1);
    let run = |line: &str| {
        rig.sh(line).env("HOME", rig.path("work")).env("TOP", repository("")).run().ok()
    };
    assert_eq!(run("mandoc -Tlint $TOP/man/*"), "");
    run("for file in $TOP/contrib/completions/_*; do zsh -n $file || exit; done");
    let bash = "source $TOP/contrib/completions/gpu-ls.bash; COMP_WORDS=(gpu-ls hi) COMP_CWORD=1; \
                $(complete -p gpu-ls | grep -o \"_gpu[a-z_]*\") gpu-ls hi gpu-ls; echo $COMPREPLY";
    assert_eq!(run(&format!("bash -c '{bash}'")), "history");
    assert!(run("fish -c 'source $TOP/contrib/completions/gpu-exec.fish; complete -C \"gpu-exec --resu\"'").starts_with("--resume"));
}

#[test]
fn the_sample_config_and_its_man_page_have_every_setting() {
    let rig = Rig::new(1);
    let (sample, page) = (text("packaging/config.toml"), text("man/gpuutils.5"));
    rig.write("etc/config.toml", "bogus = 1");
    let complaint = rig.tool("gpu-reap").run().stderr;
    let lists = complaint.trim().split_once("the settings are ").unwrap().1;
    let (general, reap) = lists.split_once(", and gpu-reap's go under [reap]: ").unwrap();
    for (section, keys) in [("", general), ("reap.", reap)] {
        for key in keys.split(", ") {
            assert!(sample.contains(&format!("\n#{section}{key} = ")), "the sample lacks {key}");
            assert!(page.contains(key), "gpuutils(5) lacks {key}");
        }
    }
    // With every line uncommented it must parse. Its example of `declare` then stops gpu-reap.
    let is_setting = |rest: &&str| !rest.starts_with(' ') || rest.starts_with("    ");
    let all: Vec<&str> = sample
        .lines()
        .map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line))
        .collect();
    rig.write("etc/config.toml", all.join("\n"));
    rig.tool("gpu-reap").run().fails(2, "declared devices cannot be seen");
}

#[test]
fn each_help_fits_two_screens_and_ends_with_examples_and_exit_codes() {
    let rig = Rig::new(0);
    for tool in TOOLS {
        let help = rig.ok(&format!("{tool} --help"));
        let rows: usize = help.lines().map(|line| line.chars().count().div_ceil(100).max(1)).sum();
        assert!(rows <= 2 * 34, "{rows} rows:\n{help}");
        let (_, end) = help.split_once("\nExamples:\n").expect(tool);
        assert!(
            end.contains(tool) && end.rsplit("\n\n").next().unwrap().starts_with("Exit status")
        );
    }
}
