//! Imports run one way, so that the code can be read from the bottom up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module of gpu-core may import only those on earlier lines.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["sys"],
    &["config", "remote"],
    &["policy"],
    &["reason"],
    &["vendor"],
    &["probe"],
    &["ledger"],
    &["history", "batch_log", "scheduler"],
    &["site"],
    &["claim", "jobs"],
    &["wait"],
    &["table"],
    &["cli"],
];

const CRATES: &[&str] = &[
    "gpu-core",
    "gpu-claim",
    "gpu-exec",
    "gpu-exec/batch",
    "gpu-idle",
    "gpu-ls",
    "gpu-reap",
    "gpu-wait",
];

/// A module's path below its crate's root, such as `["policy", "fit"]`.
type Module = Vec<String>;

/// The code of each file of a crate, without comments and tests.
struct Crate(BTreeMap<Module, String>);

impl Crate {
    fn read(name: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        let mut pending = vec![root.clone()];
        let mut found = Self(BTreeMap::new());
        while let Some(path) = pending.pop() {
            let inside = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            if ["tests.rs", "simulation", "fixtures.rs"].iter().any(|it| inside.ends_with(it)) {
                continue;
            }
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if inside.ends_with(".rs") {
                found.add(&inside, &fs::read_to_string(&path).unwrap());
            }
        }
        assert!(found.0.len() > 1, "no sources in {}", root.display());
        found
    }

    fn add(&mut self, path: &str, text: &str) {
        let mut module: Module = path.trim_end_matches(".rs").split('/').map(Into::into).collect();
        module.pop_if(|last| last == "mod" || last == "lib");
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines: Vec<_> = product.lines().filter(|line| !line.trim().starts_with("//")).collect();
        self.0.insert(module, lines.join("\n"));
    }

    /// The files that each file takes something from. Passing a name on with `pub use` is not that.
    fn imports(&self) -> BTreeMap<&Module, BTreeSet<Module>> {
        let mut imports = BTreeMap::new();
        for (module, code) in &self.0 {
            let statements = code.split(';').filter(|statement| !is_export(statement));
            let mut files: BTreeSet<Module> =
                statements.flat_map(paths).filter_map(|path| self.file_of(module, &path)).collect();
            files.remove(module);
            imports.insert(module, files);
        }
        imports
    }

    /// The file that defines what a path names, if that is in this crate.
    fn file_of(&self, from: &Module, path: &[String]) -> Option<Module> {
        let mut module = from.clone();
        for (position, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            if name == "crate" {
                module.clear();
            } else if name == "super" {
                module.pop();
            } else if self.0.contains_key(&child) {
                module = child;
            } else if position == 0 {
                return None;
            } else if name != "self" {
                let exports = self.0[&module].split(';').filter(|statement| is_export(statement));
                return match exports.flat_map(paths).find(|path| path.last() == Some(name)) {
                    Some(export) => self.file_of(&module, &export),
                    None => Some(module),
                };
            }
        }
        Some(module)
    }
}

fn is_export(statement: &str) -> bool {
    ["pub use ", "pub(crate) use ", "pub(super) use "].iter().any(|it| statement.contains(it))
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Each path in the code, with groups written out: `a::{b, c}` gives `a::b` and `a::c`.
fn paths(code: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    let mut groups: Vec<Vec<String>> = Vec::new();
    let mut path = Vec::new();
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(length.max(first.len_utf8()));
        rest = after;
        if word == "}" {
            groups.pop();
        } else if is_in_word(first) {
            if path.is_empty() {
                path = groups.last().cloned().unwrap_or_default();
            }
            path.push(word.to_owned());
            if let Some(group) = after.strip_prefix("::{") {
                groups.push(std::mem::take(&mut path));
                rest = group;
            } else if let Some(next) =
                after.strip_prefix("::").filter(|it| it.starts_with(is_in_word))
            {
                rest = next;
            } else {
                found.push(std::mem::take(&mut path));
            }
        }
    }
    found.retain(|path| path.len() > 1);
    found
}

/// Names each file that imports itself by way of others, with the import that leads there.
fn circles(code: &Crate) -> Vec<String> {
    let imports = code.imports();
    let mut found = Vec::new();
    for (module, direct) in &imports {
        for first in direct {
            let mut reached = BTreeSet::from([first]);
            let mut pending = vec![first];
            while let Some(next) = pending.pop() {
                pending.extend(imports[next].iter().filter(|it| reached.insert(it)));
            }
            if reached.contains(module) {
                found.push(format!("{} imports {}", module.join("/"), first.join("/")));
            }
        }
    }
    found
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let mut code = Crate(BTreeMap::new());
    code.add("lib.rs", "mod a; mod top;");
    code.add("a.rs", "use crate::{other::X, top::{Inner, self}};");
    code.add("top/mod.rs", "pub use inner::{Inner, Y};");
    code.add("top/inner.rs", "// crate::a\nfn f() { super::last::g() }");
    code.add("top/last.rs", "");
    assert_eq!(circles(&code), [""; 0]);
    code.add("top/last.rs", "use super::super::a;");
    let circle = ["a imports top/inner", "top/inner imports top/last", "top/last imports a"];
    assert_eq!(circles(&code), circle);
}

#[test]
fn each_module_of_gpu_core_imports_only_earlier_layers() {
    let mut faults = Vec::new();
    for (module, imported) in Crate::read("gpu-core").imports() {
        for other in imported {
            if module[0] != other[0] && layer(&other[0]) >= layer(&module[0]) {
                faults.push(format!("gpu-core: {} imports {}", module.join("/"), other[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn layer(module: &str) -> usize {
    let position = LAYERS.iter().position(|layer| layer.contains(&module));
    position.unwrap_or_else(|| panic!("give `{module}` a place in LAYERS"))
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut faults = Vec::new();
    for name in CRATES {
        faults.extend(circles(&Crate::read(name)).iter().map(|fault| format!("{name}: {fault}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// `model` may do no I/O, so `sys` gives its plain types, such as `Pid`, their system calls.
#[test]
fn a_types_methods_are_in_its_own_file() {
    let mut faults = Vec::new();
    for name in CRATES {
        for (module, code) in Crate::read(name).0 {
            let words: Vec<&str> = code.split(|c| !is_in_word(c)).collect();
            for line in code.lines().filter(|it| it.starts_with("impl") && !it.contains(" for ")) {
                let line = line.replace(", ", ",");
                let (_, rest) = line.split_once("impl ").or(line.split_once("> ")).unwrap();
                let owner = rest.split(|c| !is_in_word(c)).next().unwrap();
                // In model/ids.rs a macro defines the types.
                let is_here =
                    words.windows(2).any(|it| it == ["struct", owner] || it == ["enum", owner])
                        || (code.contains("macro_rules!") && code.contains(&format!("{owner},")));
                if !is_here && module.first().is_none_or(|top| top != "sys") {
                    faults.push(format!("{name}: {} has methods of {owner}", module.join("/")));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_sys_uses_rustix() {
    let mut faults = Vec::new();
    for name in CRATES {
        for (module, code) in Crate::read(name).0 {
            if code.contains("rustix") && module.first().is_none_or(|top| top != "sys") {
                faults.push(format!("{name}: {}", module.join("/")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
