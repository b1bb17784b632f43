//! Imports run one way, so that the code can be read from the bottom up.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// A module of gpu-core may import only those on earlier lines.
const LAYERS: [&[&str]; 13] = [
    &["model"],
    &["sys"],
    &["config"],
    &["policy"],
    &["probe"],
    &["ledger"],
    &["history", "batch_log", "scheduler"],
    &["site"],
    &["survey"],
    &["claim"],
    &["wait"],
    &["table"],
    &["cli"],
];

const TOOLS: [&str; 5] = ["gpu-claim", "gpu-exec", "gpu-idle", "gpu-ls", "gpu-reap"];

struct SourceFile {
    /// The path below the crate's `src`.
    path: PathBuf,
    /// The top-level module that the file belongs to, or `lib`.
    module: String,
    /// The text without its comments.
    code: String,
}

fn sources(package: &str) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(package).join("src");
    let (mut pending, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            files.push(SourceFile::new(path.strip_prefix(&root).unwrap(), &text));
        }
    }
    assert!(files.len() > 1, "no sources in {}", root.display());
    files
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of a path, or of each path in a group: `{a::{b, c}, d}` gives `a` and `d`.
fn first_names(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return words(path).take(1).collect();
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        if depth == 0 {
            break;
        }
        let rest = &path[at + c.len_utf8()..];
        if (at == 0 || (depth == 1 && c == ',')) && !rest.trim_start().starts_with('}') {
            names.extend(words(rest).next());
        }
    }
    names
}

impl SourceFile {
    fn new(path: &Path, text: &str) -> Self {
        let top = Path::new(path.iter().next().unwrap());
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
        let module = top.file_stem().unwrap().to_str().unwrap().into();
        Self { path: path.into(), module, code: lines.join("\n") }
    }

    /// What the file takes from the crate's root, through `crate::` or enough of `super::`.
    fn names_from_root(&self) -> Vec<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let mut names = Vec::new();
        for root in ["crate::".to_owned(), "super::".repeat(depth)] {
            names.extend(self.code.split(&root).skip(1).flat_map(first_names));
        }
        names
    }
}

/// Each file outside lib.rs, with each other top-level module that it imports.
fn imports(files: &[SourceFile]) -> Vec<(&SourceFile, &str)> {
    let modules: BTreeSet<&str> = files.iter().map(|file| file.module.as_str()).collect();
    let lib = &files.iter().find(|file| file.module == "lib").unwrap().code;
    // A name that lib.rs re-exports counts as an import of the module that it comes from.
    let exporter = |name: &str| {
        let statements = lib.split(';').filter_map(|statement| statement.split_once("use "));
        let mut paths = statements.map(|(_, path)| path);
        words(paths.find(|path| words(path).any(|word| word == name))?).next()
    };
    let mut found = Vec::new();
    for file in files.iter().filter(|file| file.module != "lib") {
        for name in file.names_from_root() {
            if let Some(module) = modules.get(name).copied().or_else(|| exporter(name))
                && modules.contains(module)
                && module != file.module
            {
                found.push((file, module));
            }
        }
    }
    found
}

#[test]
fn an_import_is_found_however_it_is_written() {
    let text =
        "use crate::{a::{x, b}, c,\n};\n// crate::b\nfn f() { super::super::d::g(crate::E) }";
    let mut files = vec![
        SourceFile::new("lib.rs".as_ref(), "pub use e::{E, F};"),
        SourceFile::new("top/inner.rs".as_ref(), text),
    ];
    files.extend(
        ["a.rs", "b.rs", "c.rs", "d.rs", "e.rs"].map(|name| SourceFile::new(name.as_ref(), "")),
    );
    let found: BTreeSet<&str> = imports(&files).into_iter().map(|(_, module)| module).collect();
    assert_eq!(found, ["a", "c", "d", "e"].into());
}

#[test]
fn each_module_of_gpu_core_imports_only_earlier_layers() {
    let layer = |module: &str| {
        let position = LAYERS.iter().position(|layer| layer.contains(&module));
        position.unwrap_or_else(|| panic!("give `{module}` a place in LAYERS"))
    };
    let files = sources("gpu-core");
    let mut wrong = BTreeSet::new();
    for (file, module) in imports(&files) {
        if layer(module) >= layer(&file.module) {
            wrong.insert(format!("{} imports {module}", file.path.display()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_two_modules_of_a_tool_import_each_other() {
    let mut wrong = BTreeSet::new();
    for tool in TOOLS {
        let files = sources(tool);
        let imports = imports(&files);
        for (file, module) in &imports {
            if imports.iter().any(|(other, back)| other.module == *module && *back == file.module) {
                wrong.insert(format!("{tool}: {} imports {module}", file.path.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_sys_uses_rustix() {
    let mut wrong = Vec::new();
    for package in TOOLS.into_iter().chain(["gpu-core"]) {
        for file in sources(package) {
            let is_sys = package == "gpu-core" && file.module == "sys";
            if !is_sys && words(&file.code).any(|word| word == "rustix") {
                wrong.push(format!("{package}: {}", file.path.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
