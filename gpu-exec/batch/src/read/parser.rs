//! From lines to tasks, with all that the lines above have left behind.

use crate::args::Args;
use crate::flags::{self, Defaults, LineFlags};
use crate::grammar::syntax::{self, Part};
use crate::grammar::variables::{self, Variables};
use crate::grammar::{Style, job, set_up, sourced};
use crate::line::program::{Program, Reach};
use crate::line::set_up::SetUp;
use crate::line::task::{Order, Task};
use crate::read::lines::Line;
use anyhow::{Context, Result, anyhow, bail, ensure};
use gpu_core::cli::select::ListArg;
use gpu_core::model::{Fingerprint, List};
use gpu_core::probe::Vendor;
use gpu_exec::words::{device_choices, is_among, place_of, split_name};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::rc::Rc;

/// These differ from one login or claim to the next, which is no reason to run a job again.
const OF_THE_LOGIN: &str = "CUDA_VISIBLE_DEVICES GPU_CLAIM GPU_UUIDS LD_LIBRARY_PATH OLDPWD PATH _";

pub struct Parser {
    batch: Rc<Defaults>,
    vendor: Vendor,
    style: Style,
    /// How often each command has been seen: a line may be repeated on purpose.
    repeats: HashMap<Fingerprint, u64>,
    stage: usize,
    /// The lines that are nothing but set-up. A job's key covers these.
    set_up_lines: SetUp,
    /// The same, with the set-up at the head of a script's jobs. A job's shell runs this.
    set_up: SetUp,
    variables: Variables,
    /// The devices that set-up has chosen for later lines.
    devices: Option<OsString>,
    exit_line: Option<usize>,
    /// The first line since the last job that has sourced a file.
    unused_source: Option<usize>,
    has_moved: bool,
    gpu_jobs: usize,
    has_background: bool,
    has_scheduler_comments: bool,
}

/// A job, apart from its flags.
struct Job {
    program: Program,
    order: Order,
    is_chore: bool,
    devices: Option<OsString>,
    inherited: BTreeSet<String>,
}

impl Parser {
    pub fn new(batch: Args, vendor: Vendor) -> Self {
        Self {
            batch: Rc::new(Defaults::new(batch)),
            vendor,
            style: Style::List,
            repeats: HashMap::new(),
            stage: 0,
            set_up_lines: SetUp::default(),
            set_up: SetUp::default(),
            variables: Variables::default(),
            devices: None,
            exit_line: None,
            unused_source: None,
            has_moved: false,
            gpu_jobs: 0,
            has_background: false,
            has_scheduler_comments: false,
        }
    }

    /// Returns a parser for the same batch that is at the top of the file.
    pub fn fresh(&self) -> Self {
        Self::new(self.batch.args.clone(), self.vendor.clone())
    }

    /// Returns `None` for a line that is no job, such as `wait`.
    pub fn parse(&mut self, line: Line) -> Result<Option<Task>> {
        let number = line.number;
        self.read(line).with_context(|| format!("line {number}"))
    }

    /// Call this when the input has ended. It returns what the user should know of the whole.
    pub fn finish(&self) -> Result<Vec<&'static str>> {
        if let Some(line) = self.unused_source {
            bail!("line {line}: no job follows this set-up; if it is a job, start it with `-- `");
        }
        let mut notes = Vec::new();
        if self.has_scheduler_comments {
            notes.push("its lines for a scheduler, such as #SBATCH, are only comments here; give gpu-exec flags such as -n and -t");
        }
        if self.style == Style::Script && self.gpu_jobs > 1 && !self.has_background {
            notes.push("it begins with #!, so its jobs run one after another; to run them side by side, end each with `&`, or take that first line out");
        }
        Ok(notes)
    }

    fn read(&mut self, line: Line) -> Result<Option<Task>> {
        let text = line.text?;
        if text.starts_with(b"#") {
            self.read_comment(line.number, &String::from_utf8_lossy(&text))?;
            return Ok(None);
        }
        ensure!(
            !line.is_mended || self.style == Style::List,
            "bash would not join its parts: a backslash is in quotes, or has a blank or a comment \
             after it; take that out"
        );
        // A line that starts with flags, or with a bare `--`, is a job whatever it holds.
        let is_marked = text.starts_with(b"-");
        let (mut flags, written) =
            if is_marked { flags::split(&text)? } else { (Vec::new(), &text[..]) };
        let line_flags = if flags.is_empty() { None } else { Some(self.batch.with(&flags)?) };
        let job = self.read_command(line.number, written, is_marked);
        let Some(job) = job.map_err(|cause| self.with_ways_out(&cause))? else { return Ok(None) };
        job.program.check_length()?;

        let own = line_flags.as_ref().map(|flags| &flags.own);
        let flags_choose = own.is_some_and(chooses_devices);
        ensure!(
            !flags_choose || job.devices.is_none(),
            "it chooses its GPUs twice; keep the flags"
        );
        let is_open = !flags_choose && !chooses_devices(&self.batch.args);
        if let Some(devices) = job.devices.or_else(|| self.devices.clone().filter(|_| is_open)) {
            flags.extend(["--devices".into(), devices]);
        }
        let mut task = Task::new(line.number, Rc::clone(&self.batch), flags, job.program)?;
        task.key = self.key(line_flags.as_ref(), written)?;
        task.surroundings = self.surroundings(&job.inherited);
        task.tag = own.and_then(|own| own.job.tag.clone());
        task.retries_left =
            line_flags.as_ref().map_or(&self.batch.args, |flags| &flags.merged).retries;
        task.command = OsString::from_vec(written.into());
        task.order = job.order;
        task.stage = self.stage;
        task.is_chore = job.is_chore;
        task.needs_claim = !job.is_chore || is_marked || self.style == Style::List;
        self.gpu_jobs += usize::from(task.needs_claim);
        self.has_background |= job.order == Order::Background;
        self.unused_source = None;
        Ok(Some(task))
    }

    fn with_ways_out(&self, cause: &anyhow::Error) -> anyhow::Error {
        anyhow!("{cause:#}. {}", ways_out(&self.batch.args))
    }

    fn read_comment(&mut self, line: usize, text: &str) -> Result<()> {
        self.has_scheduler_comments |=
            ["#SBATCH", "#PBS", "#BSUB", "#$ -"].iter().any(|start| text.starts_with(start));
        let is_early = self.style == Style::List && self.repeats.is_empty();
        let Some(interpreter) =
            text.strip_prefix("#!").filter(|it| line == 1 || (is_early && it.contains("/bin/")))
        else {
            return Ok(());
        };
        ensure!(
            line == 1,
            "#! makes a script only on the first line; move it there, or take it out"
        );
        self.style = Style::Script;
        let names = interpreter.split_whitespace().filter_map(|word| word.rsplit('/').next());
        let mut words = names.skip_while(|word| ["env", "-S"].contains(word));
        let cannot = format!(
            "a batch runs only plain bash or sh; `gpu-exec {} {}` runs it on one claim",
            interpreter.trim(),
            script_and_arguments(&self.batch.args)
        );
        ensure!(words.next().is_some_and(|it| is_among(it.as_bytes(), "bash dash sh")), cannot);
        for option in words {
            ensure!(option.trim_end_matches(['e', 'u', 'x']) == "-", cannot);
            self.set_up.add(line, format!("set {option}").as_bytes());
        }
        Ok(())
    }

    fn read_command(&mut self, line: usize, text: &[u8], is_marked: bool) -> Result<Option<Job>> {
        if let Some(exit) = self.exit_line {
            bail!(
                "bash may stop at the `exit` or `exec` on line {exit}, which a batch would pass; \
                 if that is to end only its own job, start its line with `-- `"
            );
        }
        if is_marked {
            return self.read_job(line, text, true).map(Some);
        }
        if let Some((body, whole)) = set_up::function(text) {
            self.read_function(line, body)?;
            self.set_up_lines.add(line, whole);
            self.set_up.add(line, whole);
            return Ok(None);
        }
        let parts = syntax::parse(text)?;
        if let [Part { command, .. }] = &parts[..]
            && command.is("wait")
            && (command.words.len() == 1 || self.style == Style::List)
        {
            // `wait -n` only keeps a script from starting too much at once, as a list does anyway.
            self.stage += usize::from(!command.has("-n"));
            return Ok(None);
        }
        let mut length = set_up::length(&parts);
        if length == parts.len() {
            self.read_set_up(line, text, &parts)?;
            for step in set_up::steps(text, &parts) {
                self.set_up_lines.add(line, step);
            }
            return Ok(None);
        }
        // In a script, `cd x && train` leaves the lines below it in x too.
        while length > 0
            && parts[..length].iter().any(|part| set_up::check_steady(&part.command).is_err())
        {
            length = set_up::length(&parts[..length - 1]);
        }
        if self.style == Style::List || length == 0 {
            return self.read_job(line, text, false).map(Some);
        }
        self.read_set_up(line, text, &parts[..length])?;
        self.read_job(line, &text[parts[length].command.span.start..], false).map(Some)
    }

    fn read_set_up(&mut self, line: usize, text: &[u8], parts: &[Part]) -> Result<()> {
        variables::check_parameters(parts, self.style, false)?;
        self.variables.note_set_up(parts)?;
        ensure!(
            self.style == Style::List || !set_up::may_stay_put(parts),
            "its `cd` could fail for one later line and not for another; write a plain `cd`"
        );
        for Part { command, .. } in parts {
            set_up::check_steady(command)?;
            if let [b"source" | b".", file, ..] = command.words[..] {
                self.unused_source.get_or_insert(line);
                // After a `cd`, that name is another file's.
                if file.starts_with(b"/") || !self.has_moved {
                    sourced::check(file)?;
                }
            }
            if command.is("cd pushd") {
                self.has_moved = true;
            }
            if command.is("unset")
                && self.vendor.choosing_variables().iter().any(|it| command.has(it))
            {
                self.devices = None;
            }
        }
        if let Some((_, devices)) = self.choice_of_devices(parts)? {
            self.devices = Some(devices);
        }
        for step in set_up::steps(text, parts) {
            // Every line of a script may begin by entering the same environment.
            let is_repeated = step.ends_with(b"activate") || step.starts_with(b"conda activate");
            if !(is_repeated && self.set_up.ends_with(step)) {
                self.set_up.add(line, step);
            }
        }
        Ok(())
    }

    /// Any job may call a function, so its body has to keep a job's rules.
    fn read_function(&mut self, line: usize, body: &[u8]) -> Result<()> {
        let parts = syntax::parse(body)?;
        variables::check_parameters(&parts, self.style, true)?;
        job::check_commands(&parts)?;
        job::check_changes(&parts, self.style)?;
        self.variables.note_function(line, &parts, self.style)?;
        ensure!(
            parts.iter().all(|part| part.command.operator != "&")
                && !job::may_exit(&parts, self.style)
                && self.choice_of_devices(&parts)?.is_none(),
            "a function may not use `&`, exit or choose GPUs; do that on the lines that call it"
        );
        Ok(())
    }

    fn read_job(&mut self, line: usize, written: &[u8], is_marked: bool) -> Result<Job> {
        let mut text = written.to_vec();
        let mut devices = None;
        if let Some((word, list)) = self.choice_of_devices(&syntax::parse(written)?)? {
            // The claim sets the variable, maybe to UUIDs. `env` or `export` still needs a word.
            text.splice(place_of(word, written), *b"GPU_CLAIM=$GPU_CLAIM");
            devices = Some(list);
        }
        let parts = syntax::parse(&text)?;
        variables::check_parameters(&parts, self.style, false)?;
        job::check_commands(&parts)?;
        let inherited = self.variables.inherited_by(&parts)?;
        let background = job::in_foreground(&text, &parts, self.style)?;
        let order = match (self.style, &background) {
            (Style::List, _) => Order::Any,
            (Style::Script, Some(_)) => Order::Background,
            (Style::Script, None) => Order::Foreground,
        };
        if !is_marked {
            job::check_changes(&parts, self.style)?;
            self.variables.note_job(line, &parts, self.style)?;
            if job::may_exit(&parts, self.style) {
                self.exit_line = Some(line);
            }
        }
        let reach = match order {
            Order::Foreground if is_marked => Reach::Enclosed,
            Order::Foreground => Reach::LaterLines(self.variables.lost()),
            Order::Any | Order::Background => Reach::Nobody,
        };
        let condition = job::as_condition(&text, &parts).filter(|_| order == Order::Foreground);
        let text = background.or(condition).unwrap_or_else(|| text.clone());
        let program = Program { set_up: self.set_up.steps(), line, text, reach };
        Ok(Job { program, order, is_chore: job::is_chore(&parts), devices, inherited })
    }

    /// Returns the word by which a line chooses its devices, and the list for `--devices`.
    fn choice_of_devices<'a>(&self, parts: &[Part<'a>]) -> Result<Option<(&'a [u8], OsString)>> {
        let choosing = self.vendor.choosing_variables();
        let words = parts.iter().flat_map(|part| device_choices(&part.command.words, &choosing));
        let words: Vec<&[u8]> = words.collect();
        let Some(word) = words.first() else { return Ok(None) };
        let (name, value) = split_name(word);
        let list = String::from_utf8_lossy(&value[1..]).replace(['"', '\''], "");
        ensure!(
            words.len() == 1 && !list.contains(['$', '`']) && list.parse::<List>().is_ok(),
            "a batch can claim the GPUs in {name} only if they are written out once; do that, or \
             take it out so that the job gets any that are free"
        );
        Ok(Some((word, list.into())))
    }

    /// Returns what identifies a job from run to run. Journals store this, so the way it is made
    /// must never change. It takes the command as it was written.
    fn key(&mut self, flags: Option<&LineFlags>, written: &[u8]) -> Result<Fingerprint> {
        let mut identity = Vec::new();
        if let Some(LineFlags { own: Args { job: own, .. }, .. }) = flags {
            // These flags make another experiment of the same command. Memory and limits do not.
            let devices = own.select.devices.as_ref().map(ListArg::read).transpose()?;
            let experiment = (&own.tag, own.select.count, devices, &own.select.model);
            if experiment != (&None, None, None, &None) {
                identity = serde_json::to_vec(&experiment)?;
            }
        }
        identity.extend([&[0][..], written, &[0]].concat());
        if let Some(set_up) = self.set_up_lines.key() {
            identity.extend(format!("{set_up}\0").bytes());
        }
        let repeats = self.repeats.entry(Fingerprint::of(&identity)).or_default();
        *repeats += 1;
        identity.extend(repeats.to_string().bytes());
        Ok(Fingerprint::of(&identity))
    }

    /// Sums up what else decides a job's result: the folder, the set-up and the variables it takes.
    fn surroundings(&mut self, inherited: &BTreeSet<String>) -> Fingerprint {
        let mut all = std::env::current_dir().unwrap_or_default().into_os_string();
        all.push(format!("\0{}", self.set_up.key().unwrap_or(Fingerprint::of(&[]))));
        for name in inherited.iter().filter(|name| !is_among(name.as_bytes(), OF_THE_LOGIN)) {
            if let Some(value) = std::env::var_os(name) {
                all.push(format!("\0{name}="));
                all.push(value);
            }
        }
        Fingerprint::of(all.as_bytes())
    }
}

fn chooses_devices(args: &Args) -> bool {
    let select = &args.job.select;
    select.count.is_some() || select.devices.is_some() || select.among.is_some()
}

/// Says how to run a script that cannot be a batch.
pub fn ways_out(args: &Args) -> String {
    let script = script_and_arguments(args);
    format!(
        "Or leave the script to bash: `gpu-exec bash {script}` runs it on one claim; to spread it, \
         put gpu-exec before each job in it (`gpu-exec … &` and then `wait`, for those that need no \
         other) and run `bash {script}`"
    )
}

fn script_and_arguments(args: &Args) -> String {
    let file = args.batch.as_deref().filter(|path| path.is_file());
    let mut words = vec![file.map_or("FILE".into(), |path| path.to_string_lossy())];
    words.extend(args.job.command.iter().map(|word| word.to_string_lossy()));
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}
