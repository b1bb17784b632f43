//! Programs that run another one, and where in their arguments that one begins.

use crate::words::is_among;

/// Each list is split by spaces. It need not be complete, but it must never be wrong: an option
/// in the wrong list would make an argument the job's name.
struct Launcher {
    names: &'static str,
    /// The word that must follow the name, if there is one.
    verb: Option<&'static str>,
    switches: &'static str,
    options_with_a_value: &'static str,
    /// How many words stand between the options and the command.
    operands: usize,
}

const fn plain(names: &'static str, switches: &'static str, valued: &'static str) -> Launcher {
    Launcher { names, verb: None, switches, options_with_a_value: valued, operands: 0 }
}

const fn with_run(names: &'static str, switches: &'static str, valued: &'static str) -> Launcher {
    Launcher { verb: Some("run"), ..plain(names, switches, valued) }
}

const LAUNCHERS: &[Launcher] = &[
    plain("nohup exec command unbuffer", "", ""),
    plain("env", "- -i --ignore-environment", "-u --unset -C --chdir"),
    plain("nice", "", "-n --adjustment"),
    plain("ionice", "-t", "-c -n --class --classdata"),
    plain("setsid", "-f -w --fork --wait", ""),
    plain("stdbuf", "", "-i -o -e"),
    plain("time", "-p -v -a --verbose", "-f -o"),
    plain("sudo", "-E -H -n", "-u -g"),
    plain("numactl", "-l --localalloc", "-N -m -C -i --cpunodebind --membind --interleave"),
    plain("xvfb-run", "-a --auto-servernum", "-s -n"),
    Launcher { operands: 1, ..plain("taskset", "-c --cpu-list", "") },
    Launcher {
        operands: 1,
        ..plain("timeout", "-v --foreground --preserve-status", "-k -s --kill-after --signal")
    },
    Launcher {
        verb: Some("exec"),
        operands: 1,
        ..plain(
            "apptainer singularity",
            "--nv --rocm -e --cleanenv -c --contain -C --containall --no-home",
            "-B --bind --env --env-file --pwd --overlay",
        )
    },
    with_run(
        "uv",
        "-m --module -q --quiet --frozen --locked --no-sync --no-project --active --isolated \
         --offline --all-extras --no-dev -s --script",
        "--with --with-requirements -p --python --project --directory --extra --group --env-file \
         --package",
    ),
    with_run(
        "conda mamba micromamba",
        "--no-capture-output --live-stream",
        "-n --name -p --prefix --cwd",
    ),
    with_run("pixi", "--frozen --locked", "-e --environment --manifest-path"),
    with_run("poetry pipenv pdm hatch rye", "", ""),
    plain(
        "torchrun torch.distributed.run torch.distributed.launch",
        "--standalone -m --module --no-python --use-env",
        "--nproc-per-node --nnodes --node-rank --master-addr --master-port --rdzv-backend \
         --rdzv-endpoint --rdzv-id --rdzv-conf --max-restarts --log-dir -r --redirects -t --tee",
    ),
    Launcher {
        verb: Some("launch"),
        ..plain(
            "accelerate",
            "--multi-gpu --cpu --use-deepspeed --use-fsdp -m --module --no-python -q --quiet",
            "--config-file --num-processes --num-machines --machine-rank --mixed-precision \
             --main-process-ip --main-process-port --gpu-ids --dynamo-backend",
        )
    },
    plain(
        "deepspeed",
        "--module --no-python --no-local-rank",
        "--num-gpus --num-nodes --master-addr --master-port -H --hostfile -i --include -e --exclude",
    ),
    plain(
        "mpirun mpiexec",
        "--allow-run-as-root --oversubscribe",
        "-n -np -x -H --host --hostfile --bind-to --map-by",
    ),
];

/// Returns the command that `program` runs, or `None` if we cannot be sure where it begins.
pub fn command_of<'a>(program: &str, arguments: &'a [String]) -> Option<&'a [String]> {
    let launcher = LAUNCHERS.iter().find(|known| is_among(program.as_bytes(), known.names))?;
    let mut rest = arguments;
    if let Some(verb) = launcher.verb {
        rest = rest.split_first().filter(|(word, _)| *word == verb)?.1;
    }
    while let Some(option) = rest.first().filter(|word| word.starts_with('-')) {
        if option == "--" {
            rest = &rest[1..];
            break;
        }
        rest = rest.get(launcher.words_of(option)?..)?;
    }
    rest.get(launcher.operands..)
}

impl Launcher {
    /// How many words an option takes up, itself included.
    fn words_of(&self, option: &str) -> Option<usize> {
        // Python's launchers take `--master_port` as well as `--master-port`.
        let option = option.replace('_', "-");
        let takes_a_value = |option: &[u8]| is_among(option, self.options_with_a_value);
        match option.as_bytes() {
            whole if is_among(whole, self.switches) => Some(1),
            whole if takes_a_value(whole) => Some(2),
            [b'-', b'-', ..] if option.contains('=') => Some(1),
            // The value is joined on, as in `-oL` or `-n5`. In lower case it may be a longer option.
            [b'-', letter, value, ..] if !value.is_ascii_lowercase() => {
                takes_a_value(&[b'-', *letter]).then_some(1)
            }
            _ => None,
        }
    }
}
