//! No two sibling modules import each other, and the crates that decide cannot do I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use syn::visit::{self, Visit};

use crate::repository;

/// The segments of a path. That of a module starts at the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The names of the items that it defines.
    items: BTreeSet<String>,
    /// By the name that each `use` brings in.
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that it writes.
    paths: Vec<Segments>,
    children: Vec<syn::ItemMod>,
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let extended = |last: &syn::Ident| [prefix, &[last.to_string()]].concat();
        let (name, path) = match tree {
            syn::UseTree::Path(path) => return self.add_use(&extended(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree);
                }
                return;
            }
            syn::UseTree::Glob(_) => {
                self.globs.push(prefix.to_vec());
                return self.paths.push(prefix.to_vec());
            }
            syn::UseTree::Name(used) if used.ident == "self" => (prefix[prefix.len() - 1].clone(), prefix.to_vec()),
            syn::UseTree::Name(used) => (used.ident.to_string(), extended(&used.ident)),
            syn::UseTree::Rename(used) => (used.rename.to_string(), extended(&used.ident)),
        };
        self.paths.push(path.clone());
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &syn::Item) {
        use syn::Item::*;
        match item {
            Use(import) => return self.add_use(&[], &import.tree),
            Mod(child) => return self.children.push(child.clone()),
            Const(syn::ItemConst { ident, .. })
            | Enum(syn::ItemEnum { ident, .. })
            | Fn(syn::ItemFn { sig: syn::Signature { ident, .. }, .. })
            | Static(syn::ItemStatic { ident, .. })
            | Struct(syn::ItemStruct { ident, .. })
            | Trait(syn::ItemTrait { ident, .. })
            | Type(syn::ItemType { ident, .. }) => {
                self.items.insert(ident.to_string());
            }
            Macro(call) => {
                let tokens = call.mac.tokens.to_string();
                let defined = tokens.split_whitespace().tuple_windows().filter(|(word, _)| *word == "struct");
                self.items.extend(defined.map(|(_, name)| name.to_owned()));
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A name alone is a local, or else comes from a `use`.
        if path.segments.len() > 1 || (!self.globs.is_empty() && path.get_ident().is_none_or(is_capitalized)) {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// A macro's arguments are not parsed, so their paths are found in the text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let tokens = call.tokens.to_string().replace(" :: ", "::");
        for word in tokens.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
            if word.starts_with("crate::") || word.starts_with("super::") {
                self.paths.push(word.split("::").map(String::from).collect());
            }
        }
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_capitalized(name: &syn::Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

fn parse(file: &Path) -> Vec<syn::Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// The modules of one crate, without those of its unit tests.
#[derive(Default)]
struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    fn add(&mut self, path: Segments, folder: &Path, items: &[syn::Item]) {
        let mut module = Module::default();
        for item in items {
            module.visit_item(item);
        }
        for child in module.children.drain(..).filter(|child| child.ident != "tests") {
            let name = child.ident.to_string();
            let (folder, flat) = (folder.join(&name), folder.join(format!("{name}.rs")));
            let items = match child.content {
                Some((_, items)) => items,
                None => parse(&if flat.exists() { flat } else { folder.join("mod.rs") }),
            };
            self.add([path.clone(), vec![name]].concat(), &folder, &items);
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names in `from`. `None` if that is outside the crate.
    fn resolve(&self, from: &[String], path: &[String], hops_left: usize) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let (module, child) = (&self.0[from], [from, std::slice::from_ref(first)].concat());
        match first.as_str() {
            "crate" => self.resolve(&[], rest, hops_left),
            "super" => self.resolve(from.split_last()?.1, rest, hops_left),
            "self" => self.resolve(from, rest, hops_left),
            // A name that is not found there may come from a macro.
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, hops_left).or(Some(child)),
            _ if module.items.contains(first) => Some(from.to_vec()),
            _ if hops_left == 0 => None,
            _ if let Some(import) = module.imports.get(first) => {
                self.resolve(from, &[import, rest].concat(), hops_left - 1)
            }
            _ => module.globs.iter().filter(|glob| glob[0] != *first).find_map(|glob| {
                let source = self.resolve(from, glob, hops_left - 1)?;
                self.resolve(&source, path, hops_left - 1)
            }),
        }
    }

    /// For each module, the siblings that it or any module inside it imports from.
    fn sibling_imports(&self) -> BTreeMap<Segments, BTreeSet<Segments>> {
        let mut imports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().unique().filter_map(|path| self.resolve(from, path, 5)) {
                if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    imports.entry(from[..=fork].to_vec()).or_default().insert(to[..=fork].to_vec());
                }
            }
        }
        imports
    }
}

/// Each import that is part of a circle, as `a -> b`.
fn circular_imports(root_file: &Path) -> Vec<String> {
    let mut modules = Modules::default();
    modules.add(Vec::new(), root_file.parent().unwrap(), &parse(root_file));
    let imports = modules.sibling_imports();
    let reaches = |from: &Segments, goal: &Segments| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
        while let Some(module) = open.pop() {
            open.extend(imports.get(module).into_iter().flatten().filter(|next| seen.insert(*next)));
        }
        seen.contains(goal)
    };
    let pairs = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    pairs
        .filter(|(from, to)| reaches(to, from))
        .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
        .collect()
}

/// The `lib.rs` and `main.rs` of each crate in the folder, at any depth.
fn root_files(folder: &Path) -> Vec<PathBuf> {
    if folder.join("Cargo.toml").exists() {
        return ["src/lib.rs", "src/main.rs"]
            .map(|file| folder.join(file))
            .into_iter()
            .filter(|file| file.exists())
            .collect();
    }
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).flat_map(|path| root_files(&path)).collect()
}

#[test]
fn no_two_sibling_modules_import_each_other() {
    let roots = root_files(&repository().join("crates"));
    assert!(roots.iter().any(|root| root.ends_with("providers/azure/src/lib.rs")), "{roots:?}");
    let mut circles = Vec::new();
    for root in roots {
        circles.extend(circular_imports(&root).iter().map(|import| format!("{}: {import}", root.display())));
    }
    assert!(circles.is_empty(), "these imports form circles:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |last: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = format!(
            "pub use a::First; pub use b::*;
             mod a {{ use crate::Second; pub struct First; }}
             mod b {{ pub struct Second; mod inner {{ fn f() {{ super::super::c::last() }} }} }}
             mod c {{ {last} }}"
        );
        std::fs::write(&file, source).unwrap();
        circular_imports(file.path())
    };
    assert_eq!(circles_with("use std::fmt; mod tests { use crate::First; }"), [""; 0]);
    for last in [
        "use super::{First as Renamed};",
        "use crate::a::{self};",
        "use super::*; fn last(_: First) {}",
        "fn last() { dbg!(crate::First); }",
    ] {
        assert_eq!(circles_with(last), ["a -> b", "b -> c", "c -> a"], "{last}");
    }
}

/// Those of tokio and the Kubernetes client that the package is built with.
fn runtime_dependencies(package: &str) -> Vec<&'static str> {
    let mut command = Command::new(env!("CARGO"));
    command.args(["tree", "--locked", "--edges=normal", "--prefix=none", "--package", package]);
    let output = command.current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8_lossy(&output.stdout);
    let has = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
    ["tokio", "kube-client"].into_iter().filter(has).collect()
}

#[test]
fn the_crates_that_decide_have_neither_tokio_nor_a_kubernetes_client() {
    assert_eq!(runtime_dependencies("tonnage-kwok"), ["tokio", "kube-client"]);
    for name in ["decide", "provider", "sim", "solver", "state", "vertical"] {
        assert_eq!(runtime_dependencies(&format!("tonnage-{name}")), [""; 0], "{name}");
    }
}
