//! Teams without components, whose calls name their algorithm.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use scoll::kernels::{Direct, Sum, UserOp};
use scoll::tuned::{Algorithm, allreduces, barriers, bcasts};
use scoll::{
    BareTeam, Call, CallFacts, Collective, Error, Group, Order, TeamFacts, TeamSpec, Workspace,
};

use crate::job::{Job, with_rule};
use crate::model::{Case, Integers};
use crate::network::{Endpoint, Links, Network};

#[test]
fn bare_and_full_teams_run_every_algorithm_together() {
    for &collective in Collective::ALL {
        for plan in Algorithm::all(collective).iter().map(|algorithm| algorithm.with_defaults()) {
            let framework = with_rule(collective, plan, true);
            for size in 1..=5 {
                let job =
                    Job { named: Some(plan), ..Job::new(&framework, size, Links::seeded(size)) };
                let fits = |case: &Case| {
                    let mut call = CallFacts::new(collective, 0);
                    call.swaps_in_place =
                        case.in_place && collective.name().starts_with("alltoall");
                    plan.fitted(&TeamFacts::new(0, size, job.scratch_bytes), &call, Order::Any)
                        .is_some()
                };
                for case in Case::all(size, &[0, 300])
                    .into_iter()
                    .filter(|case| case.collective == collective)
                {
                    fits(&case).then(|| job.check::<Integers>([case], &plan.to_string()));
                }
            }
        }
    }
}

#[test]
fn a_direct_operator_signs_as_the_plain_one() {
    let framework = with_rule(Collective::Allreduce, allreduces::TREE.with_defaults(), true);
    let job = Job::new(&framework, 4, Links::seeded(1));
    let mut values = [[1e16], [1.0], [-1e16], [3.0f64]];
    let calls = values.iter_mut().enumerate().map(|(rank, value)| {
        Some(if rank < 2 {
            Call::allreduce(value, Direct(Sum))
        } else {
            Call::allreduce(value, Sum)
        })
    });
    assert_eq!(
        job.with_teams(|teams, network| job.drive(teams, network, calls)),
        [Some(Ok(())); 4]
    );
    assert_eq!(values, [[(1e16 + 1.0) + (-1e16 + 3.0)]; 4]);
}

#[test]
fn what_cannot_run_is_refused_and_only_a_short_arena_fails_the_team() {
    let network = RefCell::new(Network::new(3, Links::STEPS));
    let link = Endpoint { network: &network, address: 0 };
    let spec = |rank| TeamSpec::new(Group::all(3).unwrap(), rank, &link, 64);
    assert_eq!(BareTeam::new(spec(3)).err(), Some(Error::RankOutOfRange { rank: 3, size: 3 }));
    let team = BareTeam::new(spec(0)).unwrap();
    let error = |algorithm: &'static Algorithm, call: Call<'_>| {
        let workspace =
            Workspace { arena: &mut [MaybeUninit::uninit(); 16], scratch: &mut [0; 64] };
        team.run(algorithm.with_defaults(), call, workspace, || unreachable!())
            .unwrap_err()
            .to_string()
    };
    let ordered = UserOp::ordered(u8::wrapping_sub);
    assert!(error(&allreduces::TREE, Call::allreduce(&mut [1u8], Sum)).contains("Direct(op)"));
    assert!(error(&bcasts::LINEAR, Call::barrier()).contains("another collective"));
    assert!(error(&barriers::TWO_PROC, Call::barrier()).contains("does not fit"));
    assert!(error(&allreduces::RING, Call::allreduce(&mut [1], &ordered)).contains("does not fit"));
    assert_eq!(team.failure(), None);
    assert!(error(&barriers::TREE, Call::barrier()).contains("arena"));
    assert!(team.failure().is_some() && network.borrow().is_empty());
}
