//! What the kernel tells of this process's descendants.

use std::collections::HashMap;

use rustix::process::{Pid, WaitId, WaitIdOptions};

/// The value of one line of a process's status. `process` is its id, or `self`.
pub(super) fn status(process: &str, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

/// The children of each process of the machine, at one moment.
pub(super) struct Tree(HashMap<Pid, Vec<Pid>>);

impl Tree {
    /// It is empty if this process has no child, which saves most jobs the reading, or if `/proc`
    /// is that of another PID namespace.
    pub(super) fn read() -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if rustix::process::waitid(WaitId::All, peek).is_ok()
            && status("self", "Pid") == Some(std::process::id().to_string())
        {
            let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
            let with_parent = |name: &str| Some((pid(name)?, pid(&status(name, "PPid")?)?));
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            for (child, parent) in
                entries.filter_map(|entry| with_parent(entry.file_name().to_str()?))
            {
                children.entry(parent).or_default().push(child);
            }
        }
        Self(children)
    }

    pub(super) fn take_children(&mut self, parent: Pid) -> Vec<Pid> {
        self.0.remove(&parent).unwrap_or_default()
    }

    /// `processes` and all that descend from them, each after its parent.
    pub(super) fn with_descendants(mut self, mut processes: Vec<Pid>) -> Vec<Pid> {
        let mut next = 0;
        while let Some(&parent) = processes.get(next) {
            processes.extend(self.take_children(parent));
            next += 1;
        }
        processes
    }
}
