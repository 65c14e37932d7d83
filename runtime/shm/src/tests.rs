//! Teams on a real segment, with ranks that are threads.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use scoll::shared::{FRAGMENTS, Place};
use scoll::{Call, Error, Framework, Group, Result, Team, TeamSpec, Workspace};

use crate::unplugged::Unplugged;
use crate::{Anchor, AnchorId, Doorbell, FRAGMENT_BYTES, Node, Segment, TeamRegion};

const SCRATCH: usize = 4096;

fn nodes(name: &str, size: usize, has_network: bool) -> Vec<Arc<Node>> {
    let job = format!("scoll.test.{}.{name}", std::process::id());
    let node = |(rank, segment)| {
        let socket = Doorbell::bind(&job, rank).unwrap();
        let doorbell = Doorbell::new(segment, job.clone(), rank, socket, has_network);
        Arc::new(Node::new(doorbell, (0..size as u32).collect(), vec![Place::default(); size]))
    };
    Segment::for_each_of(size).into_iter().enumerate().map(node).collect()
}

/// # Safety
/// Each rank of the node does this once with this anchor.
unsafe fn region(node: &Arc<Node>, anchor: AnchorId) -> TeamRegion {
    // SAFETY: the caller's promise.
    unsafe { TeamRegion::new(node.clone(), anchor, node.members.clone().into(), true, |_| ()) }
}

/// Makes one call as the only team on `region`.
fn call(node: &Node, region: &TeamRegion, call: Call<'_>, idle: impl FnMut() -> Result<()>) {
    let spec =
        TeamSpec::new(Group::all(node.members.len()).unwrap(), node.index, &Unplugged, SCRATCH);
    // SAFETY: the tests give each region once.
    let team = unsafe { Team::with_region(Framework::builtin().unwrap(), spec, region) }.unwrap();
    let (arena, scratch) = (&mut [], &mut [0; SCRATCH]);
    team.run(call, Workspace { arena, scratch }, idle).unwrap();
}

/// The system calls of a barrier that each rank enters only once the one before it sleeps.
fn staggered_barrier(size: usize, has_network: bool, order: impl Fn(usize) -> usize) -> u32 {
    let nodes = nodes(&format!("{has_network}.{}", order(1)), size, has_network);
    std::thread::scope(|scope| {
        for node in (0..size).map(|turn| &nodes[order(turn)]) {
            let rank = scope.spawn(|| {
                let idle = || {
                    if node.doorbell.arm() {
                        let start = std::time::Instant::now();
                        node.doorbell.sleep(None, Duration::from_secs(60));
                        assert!(
                            start.elapsed().as_secs() < 60,
                            "rank {} was not woken",
                            node.index
                        );
                    }
                    Ok(())
                };
                // SAFETY: it is each rank's only region.
                call(node, &unsafe { region(node, AnchorId::FIRST) }, Call::barrier(), idle);
            });
            while node.doorbell.system_calls() == 0 && !rank.is_finished() {
                std::thread::yield_now();
            }
        }
    });
    nodes.iter().map(|node| node.doorbell.system_calls()).sum()
}

#[test]
fn a_staggered_barrier_takes_about_one_system_call_for_each_rank() {
    for stride in [1, 127, 37] {
        let calls = staggered_barrier(128, false, |turn| turn * stride % 128);
        assert!((128..=2 * 128).contains(&calls), "{calls} with a stride of {stride}");
    }
}

#[test]
fn ranks_with_a_network_take_four_system_calls_each() {
    let calls = staggered_barrier(128, true, |turn| turn);
    assert!((128..=4 * 128).contains(&calls), "{calls}");
}

#[test]
fn the_pool_does_not_grow_as_teams_come_and_go() {
    let (nodes, mut tops) = (nodes("pool", 2, false), Vec::new());
    for mark in 1..=100 {
        let offers = [0, 1].map(|rank| Anchor::new(&nodes[rank].segment).unwrap());
        let anchor = offers[0].id();
        offers.into_iter().for_each(|offer| offer.withdraw(Some(anchor)));
        // The root's fragments hold it all, so it can leave before the reader comes.
        for (node, start) in nodes.iter().zip([mark, 0]) {
            let mut data = vec![start; FRAGMENTS * FRAGMENT_BYTES];
            // SAFETY: both ranks do this once.
            let region = unsafe { region(node, anchor) };
            call(node, &region, Call::bcast::<u8>(&mut data, 0), || Err(Error::Abandoned));
            assert!(data.iter().all(|&byte| byte == mark));
        }
        tops.push(nodes[0].segment.host().pool.0.top.load(Relaxed));
    }
    assert_eq!(tops[99], tops[2]);
}
