//! What to use here for a flag of Slurm, Grid Engine or task-spooler.
//!
//! clap reports only the first letter of a flag with one dash, so `-pe` arrives as `-p`. A letter
//! that means different things in those tools gets a hint for each meaning.

const JOBS: &[&str] = &["gpu-exec"];
const CLAIMS: &[&str] = &["gpu-exec", "gpu-claim"];
const REQUESTS: &[&str] = &["gpu-exec", "gpu-claim", "gpu-idle"];

/// The tools that a hint suits, the flags that it answers, and the hint.
const HINTS: &[(&[&str], &str, &str)] = &[
    (
        REQUESTS,
        "--gres -G --gpu --gpus-per-node --gpus-per-task --num-gpus --ngpus",
        "ask for GPUs with -n N, and for a kind with --model TEXT",
    ),
    (JOBS, "-l", "ask for GPUs with -n N, and limit the time with -t DUR; `gpu-ls queue` lists"),
    (REQUESTS, "-l", "ask for GPUs with -n N"),
    (REQUESTS, "--constraint -C", "choose a kind of GPU with --model TEXT or --min-free SIZE"),
    (
        REQUESTS,
        "--partition -p --qos --account -A -P",
        "there is one queue, with no partitions or accounts; ask for GPUs with -n N",
    ),
    (
        REQUESTS,
        "--cpus-per-task --cpus-per-gpu --ntasks --ntasks-per-node --mem-per-cpu --mem-per-gpu",
        "only GPUs and their memory (--mem) are shared out, so leave it out",
    ),
    (
        JOBS,
        "-c --chdir",
        "the command runs in this folder, on any CPU; for a command line, use --shell",
    ),
    (
        REQUESTS,
        "--nodes --nodelist",
        "a job runs on one host; give gpu-exec --hosts A,B for the first that has room",
    ),
    (REQUESTS, "--exclusive", "a GPU is yours alone unless you give --mem, so leave it out"),
    (REQUESTS, "--immediate -I", "use -w 0 to try once"),
    (CLAIMS, "-N", "ask for GPUs with -n N, and name the job with --tag TAG"),
    (CLAIMS, "--job-name -J -L --label", "name the job with --tag TAG"),
    (CLAIMS, "--comment", "tell others what it is for with --note TEXT"),
    (CLAIMS, "--reservation", "run in a booking with --claim ID"),
    (CLAIMS, "--begin", "book a time with `gpu-claim --from WHEN`, and use it with --claim ID"),
    (JOBS, "--output -o --error -e -j", "keep the output with --log-dir DIR"),
    (JOBS, "--array -a", "write a command a line, and run the file with --batch FILE"),
    (JOBS, "--dependency -D", "start after other jobs with --after NAME"),
    (JOBS, "--mail-type --mail-user -M", "hear of the end with --notify-command CMD"),
    (JOBS, "--wrap", "run a command line with --shell"),
    (JOBS, "--export -v", "the job gets your environment; add NAME=VALUE before the command"),
    (JOBS, "--pty -f", "the command runs in your terminal unless you give --detach"),
    (JOBS, "--parsable -b --background", "--detach prints the job's ID and returns"),
    (JOBS, "--nice --priority -u", "go ahead of your own other requests with --first"),
    (JOBS, "-S", "as many run at once as fit; cap a batch with --max-gpus N"),
    (JOBS, "--cancel --kill -r", "end a job with `gpu-claim --cancel ID`"),
    (JOBS, "--walltime --time-limit --for", "limit the time with -t DUR"),
    (&["gpu-claim"], "-t --timeout --walltime --time-limit", "give the time with --for DUR"),
    (&["gpu-ls"], "-u", "use --user NAME, or --me"),
];

pub(super) fn hint(tool: &str, flag: &str) -> Option<&'static str> {
    if !flag.starts_with('-') && REQUESTS.contains(&tool) {
        return Some("it takes only flags, such as -n 2; to run a command, use gpu-exec");
    }
    let answers = |flags: &str| flags.split(' ').any(|known| known == flag);
    let found = HINTS.iter().find(|(tools, flags, _)| tools.contains(&tool) && answers(flags));
    found.map(|(_, _, hint)| *hint)
}
