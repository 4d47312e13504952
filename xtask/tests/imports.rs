//! The library's imports run one way: down its layers, and never in a circle between files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

/// A module may import from its own entry, and from those in earlier rows. `docs/architecture.md` has the reasons.
const LAYERS: &[&[&str]] = &[
    &["error", "lock"],
    &["platform"],
    &["dtype", "lru", "stored"],
    &["shape"],
    &["op"],
    &["plan", "gpu::shader"],
    &["gpu::device"],
    &["gpu::memory"],
    &["gpu::pipeline"],
    &["gpu::queue"],
    &["gpu::replay"],
    &["gpu"],
    &["kernel"],
    &["runtime"],
    &["tensor"],
    &["gguf", "onnx", "safetensors", "wgpu30", "ndarray17", "image25"],
    &["ort", "internals"],
];

/// Paths outside the crate, each with the only modules that may name it.
const RESERVED: &[(&str, &[&str])] = &[
    ("std::fs", &["platform"]),
    ("std::thread", &["platform"]),
    ("std::time::Instant", &["platform"]),
    ("std::time::SystemTime", &["platform"]),
    ("pollster", &["platform"]),
    ("wgpu", &["gpu", "wgpu30"]),
];

type Segments = Vec<String>;

/// One file, without its unit tests.
#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` at the top of the file brings in.
    aliases: BTreeMap<String, Segments>,
    /// Every path that the file mentions. A re-export is not one, since it only passes a name on.
    paths: Vec<Segments>,
}

/// The modules by their paths, such as `gpu::queue`. The root's is empty.
struct Library(BTreeMap<String, Module>);

fn flatten(tree: &UseTree, mut prefix: Segments) -> Vec<(String, Segments)> {
    let (ident, name) = match tree {
        UseTree::Path(path) => return flatten(&path.tree, [prefix, vec![path.ident.to_string()]].concat()),
        UseTree::Group(all) => {
            return all.items.iter().flat_map(|one| flatten(one, prefix.clone())).collect();
        }
        UseTree::Glob(_) => return vec![("*".to_owned(), prefix)],
        UseTree::Name(name) => (&name.ident, None),
        UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
    };
    prefix.extend((ident != "self").then(|| ident.to_string()));
    vec![(name.unwrap_or_else(|| prefix.last().unwrap().clone()), prefix)]
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            syn::visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if matches!(item.vis, Visibility::Inherited) {
            self.paths.extend(flatten(&item.tree, Vec::new()).into_iter().map(|(_, path)| path));
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn join(module: &str, name: &str) -> String {
    if module.is_empty() { name.to_owned() } else { format!("{module}::{name}") }
}

fn is_within(module: &str, ancestor: &str) -> bool {
    module.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

impl Library {
    fn read(source: &Path) -> Self {
        let (mut library, mut pending) = (Self(BTreeMap::new()), vec![String::new()]);
        while let Some(name) = pending.pop() {
            let stem = source.join(if name.is_empty() { "lib".to_owned() } else { name.replace("::", "/") });
            let file = if stem.is_dir() { stem.join("mod.rs") } else { stem.with_extension("rs") };
            pending.extend(library.add(&name, &std::fs::read_to_string(file).unwrap()));
        }
        library
    }

    /// Returns the modules that the file declares.
    fn add(&mut self, name: &str, text: &str) -> Vec<String> {
        let (file, mut module, mut children) =
            (syn::parse_file(text).unwrap(), Module::default(), Vec::new());
        module.visit_file(&file);
        for item in &file.items {
            match item {
                Item::Use(item) => module.aliases.extend(flatten(&item.tree, Vec::new())),
                Item::Mod(item) if item.content.is_none() && item.ident != "tests" => {
                    children.push(join(name, &item.ident.to_string()));
                }
                _ => {}
            }
        }
        self.0.insert(name.to_owned(), module);
        children
    }

    /// The module that defines what `path` names in `module`, or else the whole path in another crate.
    fn resolve(&self, module: &str, path: &[String]) -> Result<String, String> {
        let Some((first, rest)) = path.split_first() else { return Ok(module.to_owned()) };
        match (first.as_str(), self.0[module].aliases.get(first)) {
            ("crate", _) => self.resolve("", rest),
            ("self", _) => self.resolve(module, rest),
            ("super", _) => self.resolve(module.rsplit_once("::").map_or("", |(parent, _)| parent), rest),
            // A function often has the name of the module that it is re-exported from.
            (_, alias)
                if self.0.contains_key(&join(module, first)) && (alias.is_none() || !rest.is_empty()) =>
            {
                self.resolve(&join(module, first), rest)
            }
            (_, Some(alias)) if alias != &path[..1] => match self.resolve(module, &[alias, rest].concat()) {
                // What `platform` re-exports counts as its own.
                Err(_) if is_within(module, "platform") => Ok(module.to_owned()),
                found => found,
            },
            _ if RESERVED.iter().any(|(reserved, _)| is_within(reserved, first)) => Err(path.join("::")),
            _ => Ok(module.to_owned()),
        }
    }

    fn faults(&self) -> BTreeSet<String> {
        let layer = |module: &str| {
            let mut entries =
                (0..).zip(LAYERS).flat_map(|(row, names)| names.iter().map(move |name| (row, name)));
            entries
                .find(|(_, name)| is_within(module, name))
                .unwrap_or_else(|| panic!("{module} has no layer"))
        };
        let (mut faults, mut imports) = (BTreeSet::new(), BTreeMap::<&str, BTreeSet<String>>::new());
        for (name, module) in self.0.iter().filter(|(name, _)| !name.is_empty()) {
            // A lone name that is not imported is a variable, even if a module has that name too.
            for path in
                module.paths.iter().filter(|path| path.len() > 1 || module.aliases.contains_key(&path[0]))
            {
                match self.resolve(name, path) {
                    Ok(target) if target.is_empty() || target == *name => {}
                    Ok(target) => {
                        if layer(&target) != layer(name) && layer(&target).0 >= layer(name).0 {
                            faults.insert(format!("{name} imports from {target}, which is not below it"));
                        }
                        imports.entry(name).or_default().insert(target);
                    }
                    Err(outside) => {
                        let rule = RESERVED.iter().find(|(reserved, _)| is_within(&outside, reserved));
                        let broken =
                            rule.filter(|(_, users)| !users.iter().any(|user| is_within(name, user)));
                        faults.extend(broken.map(|(reserved, _)| format!("{name} uses {reserved}")));
                    }
                }
            }
        }
        faults.extend(imports.keys().filter_map(|start| shortest_cycle(&imports, start)));
        faults
    }
}

/// A way from `start` back to itself, through modules that sort after it, so that each cycle is named once.
fn shortest_cycle(imports: &BTreeMap<&str, BTreeSet<String>>, start: &str) -> Option<String> {
    let (mut ways, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in imports.get(way.last()?).into_iter().flatten().map(String::as_str) {
            if next == start {
                return Some(format!("a cycle: {} -> {start}", way.join(" -> ")));
            }
            ways.extend((next > start && seen.insert(next)).then(|| [&way[..], &[next]].concat()));
        }
    }
    None
}

#[test]
fn the_library_imports_one_way() {
    let library = Library::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../src"));
    let faults = Vec::from_iter(library.faults());
    assert!(library.0.len() > 100 && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn planted_faults_are_found() {
    let mut library = Library(BTreeMap::new());
    for (name, text) in [
        ("", "pub use tensor::Tensor;"),
        ("tensor", "pub struct Tensor;"),
        ("op", "use crate::Tensor;"),
        ("plan", "use std::time::{Duration, Instant};"),
        ("kernel", "pub use a::A;"),
        ("kernel::a", "pub struct A(super::b::B);"),
        ("kernel::b", "use super::A; fn f() { wgpu::Buffer::size(); }"),
    ] {
        library.add(name, text);
    }
    let expected = [
        "a cycle: kernel::a -> kernel::b -> kernel::a",
        "kernel::b uses wgpu",
        "op imports from tensor, which is not below it",
        "plan uses std::time::Instant",
    ];
    assert_eq!(Vec::from_iter(library.faults()), expected);
}
