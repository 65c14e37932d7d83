//! Dependencies point one way: sibling modules never use each other in a circle.
//!
//! A module depends on what its paths from `crate` and `super` name, through any re-exports.
//! A parent and its children may use each other, and tests may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const CRATES: &[&str] = &[
    "runtime/src/lib.rs",
    "runtime/cli/src/main.rs",
    "runtime/mpi/src/lib.rs",
    "runtime/capi/src/lib.rs",
    "topo/src/lib.rs",
    "op-kernels/src/lib.rs",
    "core-types/src/lib.rs",
    "runtime/shm/src/lib.rs",
];

type ItemPath = Vec<String>;

#[derive(Default)]
struct Crate {
    /// Each module, with the paths that it names.
    modules: BTreeMap<ItemPath, Vec<ItemPath>>,
    /// What each imported name stands for.
    imports: BTreeMap<ItemPath, ItemPath>,
}

/// The paths that `tokens` start with, each after `prefix`. Braces make several.
fn paths(mut prefix: ItemPath, tokens: &[TokenTree]) -> Vec<ItemPath> {
    match tokens {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inner = Vec::from_iter(group.stream());
            let parts =
                inner.split(|token| token.to_string() == ",").filter(|part| !part.is_empty());
            parts.flat_map(|part| paths(prefix.clone(), part)).collect()
        }
        [TokenTree::Ident(name), rest @ ..] => {
            match &*name.to_string() {
                "crate" => prefix.clear(),
                "super" => drop(prefix.pop()),
                "self" => {}
                name => prefix.push(name.into()),
            }
            match rest {
                [TokenTree::Punct(colon), _, rest @ ..] if colon.as_char() == ':' => {
                    paths(prefix, rest)
                }
                _ => vec![prefix],
            }
        }
        _ => vec![prefix],
    }
}

impl Crate {
    fn read(root: &Path) -> Self {
        let mut found = Self::default();
        found.read_file(root, root.parent().unwrap(), &Vec::new());
        found
    }

    fn read_file(&mut self, file: &Path, root: &Path, module: &ItemPath) {
        self.modules.entry(module.clone()).or_default();
        // A module with a `path` attribute is read under its file's own name, if at all.
        let text = std::fs::read_to_string(file).unwrap_or_default();
        self.scan(text.parse().unwrap(), root, module);
    }

    fn scan(&mut self, stream: TokenStream, root: &Path, module: &ItemPath) {
        let (tokens, mut is_test) = (Vec::from_iter(stream), false);
        for (at, token) in tokens.iter().enumerate() {
            let before = tokens[..at].last().map(ToString::to_string).unwrap_or_default();
            match token {
                TokenTree::Group(attribute) if before == "#" => {
                    let text = attribute.stream().to_string().replace(' ', "");
                    is_test |= ["test", "cfg(test", "cfg(any(test", "cfg(all(test"]
                        .iter()
                        .any(|one| text.starts_with(one));
                }
                TokenTree::Group(group) if is_test => {
                    is_test = group.delimiter() != Delimiter::Brace
                }
                _ if is_test => is_test = token.to_string() != ";",
                TokenTree::Group(group) => self.scan(group.stream(), root, module),
                TokenTree::Ident(name) if before == "mod" => {
                    let child = [module.clone(), vec![name.to_string()]].concat();
                    let place = root.join(child.join("/"));
                    let file = Some(place.join("mod.rs")).filter(|file| file.exists());
                    self.read_file(&file.unwrap_or(place.with_extension("rs")), root, &child);
                }
                TokenTree::Ident(name) => {
                    let goes_on = tokens.get(at + 1).is_some_and(|next| next.to_string() == ":");
                    if before == "use"
                        || (name == "crate" || name == "super") && goes_on && before != ":"
                    {
                        self.note(paths(module.clone(), &tokens[at..]), module, before == "use");
                    }
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, named: Vec<ItemPath>, module: &ItemPath, is_import: bool) {
        for path in named {
            let name = [module.as_slice(), &path[path.len().saturating_sub(1)..]].concat();
            if is_import && name != path {
                self.imports.insert(name, path.clone());
            }
            self.modules.entry(module.clone()).or_default().push(path);
        }
    }

    /// The module in which the item at `path` is defined.
    fn home(&self, path: &[String]) -> ItemPath {
        let len = (0..=path.len()).rfind(|&len| self.modules.contains_key(&path[..len])).unwrap();
        match path.get(..=len).and_then(|name| self.imports.get(name)) {
            Some(target) if !target.starts_with(&path[..=len]) => self.home(target),
            _ => path[..len].to_vec(),
        }
    }

    /// Each use of a sibling that leads back to its user.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (user, named) in &self.modules {
            for used in named.iter().map(|path| self.home(path)) {
                let fork = user.iter().zip(&used).position(|(one, other)| one != other);
                edges.extend(fork.map(|fork| (user[..=fork].join("::"), used[..=fork].join("::"))));
            }
        }
        let leads_back = |(user, used): &&(String, String)| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![used]);
            while let Some(module) = next.pop() {
                let onward = edges.iter().filter(|(from, to)| from == module && seen.insert(to));
                next.extend(onward.map(|(_, to)| to));
            }
            seen.contains(user)
        };
        edges.iter().filter(leads_back).map(|(from, to)| format!("{from} -> {to}")).collect()
    }
}

#[test]
fn no_modules_form_a_cycle() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let describe = |root: &&str| {
        let found = Crate::read(&top.join(root));
        assert!(found.modules.len() > 1, "{root} was not read");
        Vec::from_iter(found.cycles().iter().map(|edge| format!("{root}: {edge}")))
    };
    let cycles = Vec::from_iter(CRATES.iter().flat_map(describe));
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_braces_and_re_exports() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::Thing;"),
        ("a.rs", "use crate::{b::{self, f}, c::g}; pub struct Thing;"),
        ("b.rs", "pub fn f() -> crate::Thing { todo!() }"),
        ("c.rs", "// crate::a\n#[cfg(test)] mod tests { use crate::a::Thing; } pub fn g() {}"),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    assert_eq!(Crate::read(&folder.path().join("lib.rs")).cycles(), ["a -> b", "b -> a"]);
}
