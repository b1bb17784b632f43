//! A line's commands, each with the blocks that it lies in. Only a whole command is accepted.

use anyhow::{Context, Result, bail, ensure};
use gpu_exec::words::{Command, DEEPEST, commands, is_among, place_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Subshell,
    Group,
    If,
    Case,
    Loop,
}

pub struct Part<'a> {
    /// Its words lack the keywords before them, so that of `done` has none.
    pub command: Command<'a>,
    /// The outermost comes first.
    pub within: Vec<Block>,
    /// Where the command starts, or the block that it closes.
    pub start: usize,
    /// The operator before it.
    pub follows: &'static str,
}

pub fn parse(line: &[u8]) -> Result<Vec<Part<'_>>> {
    let commands = commands(line).context("a quote or `$(` is not closed on this line")?;
    let mut parts = Vec::new();
    // Each open block, and where it starts.
    let mut open: Vec<(Block, usize)> = Vec::new();
    let mut follows = "";
    let mut start = 0;
    let mut is_pattern = false;
    for mut command in commands {
        ensure!(!command.has_here_document, "a here-document needs the lines below it");
        let may_be_empty = follows == ")" || !command.words.is_empty();
        if follows != ")" {
            start = command.span.start;
        }
        // What stands before the `)` of a `case` arm is no command.
        if is_pattern && !command.is("esac") {
            is_pattern = command.operator != ")";
            start = command.span.end + 1;
            continue;
        }
        take_keywords(line, &mut command, &mut open, &mut start)?;
        let within = open.iter().map(|(block, _)| *block).collect();
        is_pattern = false;
        match command.operator {
            _ if command.is("case") => {
                is_pattern = command.operator != ")";
                command.operator = ";";
            }
            ";;" | ";&" | ";;&" => is_pattern = true,
            "(" if command.words.is_empty() => open.push((Block::Subshell, command.span.end)),
            "(" => bail!("a function must be whole, and have its line to itself"),
            ")" => start = close(&mut open, Block::Subshell, b")")?,
            operator => ensure!(may_be_empty, "no command stands before its `{operator}`"),
        }
        ensure!(open.len() < DEEPEST, "it is nested more than {DEEPEST} deep");
        let operator = command.operator;
        parts.push(Part { command, within, start, follows });
        follows = operator;
    }
    ensure!(
        open.is_empty(),
        "it starts a loop, an `if` or another block that goes on below, and so needs one shell for \
         all of its lines"
    );
    ensure!(
        !is_pattern && ["", ";", "&", ")"].contains(&follows),
        "it ends in `{follows}`; add a backslash if it goes on below"
    );
    Ok(parts)
}

fn take_keywords(
    line: &[u8],
    command: &mut Command,
    open: &mut Vec<(Block, usize)>,
    start: &mut usize,
) -> Result<()> {
    while let Some(word) = command.words.first().copied() {
        let place = place_of(word, line);
        match word {
            b"{" => open.push((Block::Group, place.start)),
            b"if" => open.push((Block::If, place.start)),
            b"while" | b"until" => open.push((Block::Loop, place.start)),
            // The words that follow these are no command, so the keyword stays as their name.
            b"for" | b"case" => {
                open.push((if word == b"for" { Block::Loop } else { Block::Case }, place.start));
                return Ok(());
            }
            b"then" | b"else" | b"elif" | b"do" => {
                let block = if word == b"do" { Block::Loop } else { Block::If };
                let began = close(open, block, word)?;
                open.push((block, began));
            }
            b"}" => *start = close(open, Block::Group, word)?,
            b"fi" => *start = close(open, Block::If, word)?,
            b"esac" => *start = close(open, Block::Case, word)?,
            b"done" => *start = close(open, Block::Loop, word)?,
            b"function" => bail!("a function must be whole, and have its line to itself"),
            b"!" | b"time" => {}
            _ => return Ok(()),
        }
        if !is_among(word, "} fi esac done") {
            *start = place.end;
        }
        command.words.remove(0);
    }
    Ok(())
}

/// Returns where the block began.
fn close(open: &mut Vec<(Block, usize)>, block: Block, word: &[u8]) -> Result<usize> {
    match open.pop() {
        Some((innermost, start)) if innermost == block => Ok(start),
        _ => bail!("its `{}` belongs to nothing on this line", String::from_utf8_lossy(word)),
    }
}
