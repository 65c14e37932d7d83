//! Two ends of a connection on one real device. `cargo xtask test-cluster --transport verbs` runs
//! these where there is one.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use scoll_core_types::Span;
use scoll_transport_verbs::*;

fn pair() -> (Device, [Connection; 2]) {
    let device = Device::open(&Wanted::default()).unwrap();
    let [mut near, mut far] = [(); 2].map(|()| Connection::new(&device).unwrap());
    near.connect(&far.endpoint()).unwrap();
    far.connect(&near.endpoint()).unwrap();
    (device, [near, far])
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(start.elapsed() < Duration::from_secs(60)),
        }
    }
}

#[test]
fn it_finds_what_the_kernel_lists() {
    let entries = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten();
    let listed =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    match devices() {
        Ok(names) => assert!(
            names.iter().all(|name| listed.contains(name)),
            "{names:?} are not all in {listed:?}"
        ),
        Err(error) => {
            assert!(listed.is_empty() && error.to_string().contains("no RDMA device"), "{error}")
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_sender_stops_at_its_credits_and_goes_on_when_they_return() {
    let (_, [mut near, mut far]) = pair();
    let message =
        |index: usize| vec![index as u8; [0, 1, 200, Connection::LONGEST_MESSAGE][index % 4]];
    let mut sent = 0;
    while eventually(|| {
        near.advance()
            .ok()
            .filter(|()| near.is_idle())
            .map(|()| near.send(&[Span::new(&message(sent))]).unwrap())
    }) {
        sent += 1;
        assert!(sent < 100, "nothing holds the sender back");
    }
    for index in 0..300 {
        let bytes = eventually(|| {
            sent += usize::from(near.send(&[Span::new(&message(sent))]).unwrap());
            far.receive(|bytes| Vec::from_iter((0..bytes.len()).map(|at| bytes.read::<u8>(at))))
                .unwrap()
        });
        assert!(bytes == message(index), "message {index}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn remote_operations_take_effect_until_the_registration_goes() {
    let (device, [mut near, _far]) = pair();
    let [local, remote] = [7, 100].map(|value| Box::new(AtomicU64::new(value)));
    // SAFETY: both outlive their registrations, and are atomic.
    let [ours, theirs] = [&local, &remote]
        .map(|word| unsafe { device.register(word.as_ptr().cast(), 8, Access::Shared) }.unwrap());
    let window = theirs.window();
    let mut run = |operation| {
        let started = near.start(operation, &ours, 0..8, window)?.unwrap();
        eventually(|| {
            near.advance().map(|()| near.has_finished(started).then_some(())).transpose()
        })?;
        Ok::<_, Error>((local.load(SeqCst), remote.load(SeqCst)))
    };
    assert_eq!(run(Remote::FetchAdd(5)).unwrap(), (100, 105));
    assert_eq!(run(Remote::CompareSwap(105, 9)).unwrap(), (105, 9));
    assert_eq!(run(Remote::Write).unwrap(), (105, 105));
    remote.store(3, SeqCst);
    assert_eq!(run(Remote::Read).unwrap(), (3, 3));
    drop(theirs);
    local.store(4, SeqCst);
    assert!(matches!(run(Remote::Write), Err(Error::Completion { .. })));
    assert_eq!(remote.load(SeqCst), 3);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wrong_choice_is_told_what_there_is() {
    let name = devices().unwrap().remove(0);
    let refusal = |change: fn(&mut Wanted)| {
        let mut wanted = Wanted::default();
        change(&mut wanted);
        Device::open(&wanted).err().unwrap().to_string()
    };
    assert!(refusal(|wanted| wanted.device = Some("none".into())).contains(&name));
    assert!(refusal(|wanted| wanted.port = Some(99)).contains("port 1 is not the one"));
    assert!(refusal(|wanted| wanted.gid = Some(255)).contains("has the GIDs [(0, "));
}
