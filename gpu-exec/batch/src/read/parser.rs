//! From lines to tasks: a line's flags, its command, and the file's comments.

use super::context::Context;
use super::identity::{Keys, surroundings};
use super::lines::Line;
use crate::args::Args;
use crate::flags::{self, Defaults};
use crate::grammar::Style;
use crate::line::task::{Class, Order, Task, Tries};
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gpu_core::model::Fingerprint;
use gpu_core::vendor::Vendor;
use gpu_exec::words::is_among;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

const FOR_A_SCHEDULER: &str = "its lines for a scheduler, such as #SBATCH, are only comments here; \
                               give gpu-exec flags such as -n and -t";
const ONE_AT_A_TIME: &str = "it begins with #!, so its jobs run one after another; to run them \
                             side by side, end each with `&`, or take that first line out";

pub struct Parser {
    defaults: Rc<Defaults>,
    context: Context,
    keys: Keys,
    jobs_above: Fingerprint,
    gpu_jobs: usize,
    has_background: bool,
    has_scheduler_comments: bool,
}

impl Parser {
    pub fn new(batch: Args, vendor: &Vendor) -> Self {
        let choosing = vendor.choosing_variables().into_iter().map(String::from).collect();
        Self::at_the_top(Rc::new(Defaults::new(batch)), choosing)
    }

    fn at_the_top(defaults: Rc<Defaults>, choosing: Vec<String>) -> Self {
        let mut context = Context::default();
        context.choosing = choosing;
        Self {
            defaults,
            context,
            keys: Keys::default(),
            jobs_above: Fingerprint::of(&[]),
            gpu_jobs: 0,
            has_background: false,
            has_scheduler_comments: false,
        }
    }

    /// Returns a parser for the same batch that is at the top of the file.
    pub fn fresh(&self) -> Self {
        Self::at_the_top(Rc::clone(&self.defaults), self.context.choosing.clone())
    }

    /// Returns `None` for a line that is no job, such as `wait`.
    pub fn parse(&mut self, line: Line) -> Result<Option<Task>> {
        let number = line.number;
        self.read(line).with_context(|| format!("line {number}"))
    }

    /// Call this when the input has ended. It returns what the user should know of the whole.
    pub fn finish(&self) -> Result<Vec<&'static str>> {
        if let Some(line) = self.context.unused_source {
            bail!("line {line}: no job follows this set-up; if it is a job, start it with `-- `");
        }
        let mut notes = Vec::new();
        if self.has_scheduler_comments {
            notes.push(FOR_A_SCHEDULER);
        }
        if self.context.style == Style::Script && self.gpu_jobs > 1 && !self.has_background {
            notes.push(ONE_AT_A_TIME);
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
            !line.is_mended || self.context.style == Style::List,
            "bash would not join its parts: a backslash is in quotes, or has a blank or a comment \
             after it; take that out"
        );
        // A line that starts with flags, or with a bare `--`, is a job whatever it holds.
        let is_marked = text.starts_with(b"-");
        let (mut flags, written) =
            if is_marked { flags::split(&text)? } else { (Vec::new(), &text[..]) };
        let line_flags = if flags.is_empty() { None } else { Some(self.defaults.with(&flags)?) };
        let job = self.context.read(line.number, written, is_marked);
        let job = job.map_err(|cause| anyhow!("{cause:#}. {}", ways_out(&self.defaults.args)))?;
        let Some(job) = job else { return Ok(None) };
        job.program.check_length()?;

        let own = line_flags.as_ref().map(|flags| &flags.own);
        let merged = line_flags.as_ref().map_or(&self.defaults.args, |flags| &flags.merged);
        ensure!(
            job.devices.is_none() || !own.is_some_and(chooses_devices),
            "it chooses its GPUs twice; keep the flags"
        );
        let by_set_up = self.context.devices.clone().filter(|_| !chooses_devices(merged));
        flags.extend(job.devices.or(by_set_up).into_iter().flatten());
        let own = own.map(|own| &own.job);
        let needs_claim = !job.is_chore || is_marked || self.context.style == Style::List;
        let merged_flags = self.defaults.flags_of_job(&flags)?;
        // A chore has a place apart, since it does not stand in for the job below it.
        let place = Fingerprint::of(format!("{} {needs_claim}", self.jobs_above).as_bytes());
        let task = Task {
            line: line.number,
            number: line.number,
            key: self.keys.next(own, written, self.context.set_up_lines.key())?,
            surroundings: surroundings(self.context.set_up.key(), &job.inherited),
            place: (job.order == Order::Foreground).then_some(place),
            tag: own.and_then(|own| own.tag.clone()),
            command: OsString::from_vec(written.into()),
            program: Rc::new(job.program),
            order: job.order,
            is_chore: job.is_chore,
            needs_claim,
            takes_no_gpu: !needs_claim || merged_flags.select.wants_no_gpu(),
            stage: self.context.stage,
            class: Class::of(&merged_flags, &[])?,
            tries: Tries { retries_left: merged.retries, ..Tries::default() },
            defaults: Rc::clone(&self.defaults),
            own_flags: flags,
        };
        if needs_claim {
            self.jobs_above = Fingerprint::of(format!("{place} {}", task.key).as_bytes());
        }
        self.gpu_jobs += usize::from(!task.takes_no_gpu);
        self.has_background |= task.order == Order::Background;
        Ok(Some(task))
    }

    fn read_comment(&mut self, line: usize, text: &str) -> Result<()> {
        self.has_scheduler_comments |=
            ["#SBATCH", "#PBS", "#BSUB", "#$ -"].iter().any(|start| text.starts_with(start));
        let is_early = self.context.style == Style::List && self.keys.is_empty();
        let Some(interpreter) =
            text.strip_prefix("#!").filter(|it| line == 1 || (is_early && it.contains("/bin/")))
        else {
            return Ok(());
        };
        ensure!(
            line == 1,
            "#! makes a script only on the first line; move it there, or take it out"
        );
        self.context.style = Style::Script;
        let names = interpreter.split_whitespace().filter_map(|word| word.rsplit('/').next());
        let mut words = names.skip_while(|word| ["env", "-S"].contains(word));
        let cannot = format!(
            "a batch runs only plain bash or sh; `gpu-exec {} {}` runs it on one claim",
            interpreter.trim(),
            script_and_arguments(&self.defaults.args)
        );
        ensure!(words.next().is_some_and(|it| is_among(it.as_bytes(), "bash dash sh")), cannot);
        for option in words {
            ensure!(option.trim_end_matches(['e', 'u', 'x']) == "-", cannot);
            self.context.set_up.add(line, format!("set {option}").as_bytes());
        }
        Ok(())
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
         put `gpu-exec --detach --tag NAME` before each job in it and `gpu-wait NAME` before what \
         needs their results, and run `bash {script}`"
    )
}

fn script_and_arguments(args: &Args) -> String {
    let file = args.batch.as_deref().filter(|path| path.is_file());
    let mut words = vec![file.map_or("FILE".into(), |path| path.to_string_lossy())];
    words.extend(args.job.command.iter().map(|word| word.to_string_lossy()));
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}
