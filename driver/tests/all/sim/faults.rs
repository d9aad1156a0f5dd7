//! Each kind of fault, and what endpoints make of it.

use tautline_driver::sim::{Fault, Network, Settings, When};
use tautline_driver::{
    Access, Atomic, Cause, Config, ErrorKind, Lane, MemoryKind, Operation, Posted, WorkStatus,
};

use super::{SECOND, burst, mesh, network, pair};
use crate::support::{Node, pattern, poll_all};

#[test]
fn every_status_becomes_a_typed_error_for_all_work_in_flight() {
    for &status in WorkStatus::ALL.iter().chain(&[WorkStatus::Unknown(99)]) {
        let mut settings = Settings::default();
        settings.in_flight_percent = 100;
        let network = Network::new(status.code().into(), settings);
        let ((mut a, to_b), (mut b, to_a)) = pair(&network);
        let (remote, local) = (b.span(&[0; 64]), a.span(&[0; 64]));
        let key = b.endpoint.export(remote, Access::ReadWrite).unwrap();

        network.inject(When::Now, Fault::Cut(0, 1));
        let posts = [
            a.post(|at, token| at.send(to_b, Lane::Data, [0; 3], &[], Some(token))),
            a.post(|at, token| at.read(to_b, &key, 0, &local, token)),
            a.post(|at, token| at.write(to_b, &key, 0, &local, token)),
            a.post(|at, token| at.atomic(to_b, &key, 0, Atomic::Add(1), token)),
        ];
        assert_eq!(posts.map(Result::unwrap), [Posted::InFlight; 4]);
        network.inject(When::Now, Fault::Status(0, 1, status));
        network.inject(When::Now, Fault::Heal);

        assert_eq!(a.failure(to_b).status(), Some(status));
        a.wait_until(|log| log.in_flight.is_empty());
        let operations = [Operation::Send, Operation::Read, Operation::Write, Operation::Atomic];
        for (token, operation) in (1..).zip(operations) {
            let error = a.log.outcomes[&token].as_ref().unwrap_err();
            let failure = error.failure().unwrap();
            assert_eq!((error.peer(), error.operation()), (Some(to_b), Some(operation)));
            assert_eq!((failure.status(), failure.cause()), (Some(status), status.cause()));
            let words = format!("{to_b}: {operation} failed: {} (sim0: {status})", status.cause());
            assert_eq!(error.to_string(), words);
        }
        local.into_region().unwrap();
        assert_eq!(b.failure(to_a).cause(), Cause::Unreachable);
    }
}

#[test]
fn a_partition_is_noticed_after_the_host_timeout_and_only_across_it() {
    let network = network(1);
    let nodes = mesh::<5>(&network);
    network.inject(When::Now, Fault::Partition(vec![0, 1]));
    let cut_at = network.elapsed();
    let run = network.run_each(nodes, |me, (mut node, peers)| {
        let across: Vec<_> = (0..5).filter(|other| (*other < 2) != (me < 2)).collect();
        node.wait_until(|log| !log.failed.is_empty());
        assert_eq!((network.elapsed() - cut_at).as_secs(), 5);
        while node.wait_for(10 * SECOND) {}
        assert_eq!(node.log.failed.len(), across.len());
        for other in across {
            assert_eq!(node.failure(peers[other].unwrap()).cause(), Cause::Unreachable);
        }
        node
    });
    run.unwrap();
}

#[test]
fn a_cut_in_one_direction_ends_both_ends_of_that_link_alone() {
    let network = network(2);
    let [(mut a, from_a), (mut b, from_b), (mut c, _)] = mesh(&network);
    let (to_b, to_a) = (from_a[1].unwrap(), from_b[0].unwrap());
    network.inject(When::Now, Fault::CutOneWay(0, 1));
    a.send(to_b, 8);
    b.send(to_a, 8);
    while a.log.failed.is_empty() || b.log.failed.is_empty() {
        poll_all([&mut a, &mut b, &mut c]);
    }
    assert_eq!((a.check(to_b), b.check(to_a)), (1, 0));
    assert_eq!([a.failure(to_b).cause(), b.failure(to_a).cause()], [Cause::Unreachable; 2]);
    assert_eq!([&a, &b, &c].map(|node| node.log.failed.len()), [1, 1, 0]);
}

#[test]
fn a_cut_that_heals_in_time_loses_nothing() {
    let network = network(3);
    let ((mut a, to_b), (mut b, to_a)) = pair(&network);
    let (remote, local) = (b.span(&pattern(1, 999)), a.span(&[0; 999]));
    let key = b.endpoint.export(remote, Access::Read).unwrap();
    network.inject(When::Now, Fault::Cut(0, 1));
    network.inject(When::After(4 * SECOND), Fault::Heal);
    assert_eq!(
        a.post(|at, token| at.read(to_b, &key, 0, &local, token)).unwrap(),
        Posted::InFlight
    );
    burst(&mut a, to_b);
    while a.wait_for(SECOND) | b.wait_for(SECOND / 4) && network.elapsed() < 3 * SECOND {}
    assert_eq!(b.check(to_a), 0);
    a.flush();
    b.receive(to_a, a.sent(to_b));
    assert_eq!(*local.into_region().unwrap(), *pattern(1, 999));
    while a.wait_for(20 * SECOND) | b.wait_for(SECOND) {}
    assert!(a.log.failed.is_empty() && b.log.failed.is_empty());
}

#[test]
fn a_dial_across_a_cut_times_out() {
    let network = network(4);
    let [mut a, b] = [(); 2].map(|()| Node::new(network.endpoint(&Config::default())));
    network.inject(When::Now, Fault::Partition(vec![1]));
    let to_b = a.peer(&b);
    a.endpoint.connect(to_b).unwrap();
    assert_eq!((a.failure(to_b).cause(), network.elapsed().as_secs()), (Cause::Unreachable, 10));
}

#[test]
fn a_stalled_process_is_not_dead_and_its_card_goes_on() {
    let network = network(5);
    let ((mut a, to_b), (mut b, to_a)) = pair(&network);
    let (remote, local) = (b.span(&[9; 8]), a.span(&[0; 8]));
    let key = b.endpoint.export(remote, Access::Read).unwrap();
    network.inject(When::Now, Fault::Stall(1, 60 * SECOND));
    let run = network.run(|scope| {
        scope.spawn(|_| {
            assert!(!b.poll() || network.elapsed() >= 60 * SECOND);
            b.receive(to_a, 100);
        });
        assert!(a.post(|at, token| at.read(to_b, &key, 0, &local, token)).is_ok());
        a.flush();
        assert!(network.elapsed() < SECOND);
        burst(&mut a, to_b);
        while a.wait_for(25 * SECOND) || network.elapsed() < 50 * SECOND {}
        (a.sent(to_b)..100).for_each(|_| a.send(to_b, 8));
        a.flush();
    });
    run.unwrap();
    assert!(network.elapsed() >= 60 * SECOND && a.log.failed.is_empty());
    assert_eq!(*local.into_region().unwrap(), [9; 8]);
}

#[test]
fn a_kill_strikes_at_its_frame_and_may_lose_the_last_ones() {
    let mut arrived = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let network = network(seed);
        let ((mut a, to_b), (mut b, to_a)) = pair(&network);
        network.inject(When::FrameFrom(0, 3), Fault::Kill(0));
        while !network.is_gone(0) {
            a.send(to_b, 8);
        }
        assert_eq!((a.sent(to_b), network.traffic(0, 1).bytes), (3, 24));
        assert_eq!(b.failure(to_a).cause(), Cause::Crashed);
        arrived.insert(b.check(to_a));
    }
    assert!(arrived.into_iter().eq(0..=3));
}

#[test]
fn a_killed_endpoint_fails_locally_and_touches_nobody() {
    let network = network(6);
    let ((mut a, to_b), (mut b, _)) = pair(&network);
    let mut c = Node::new(network.endpoint(&Config::default()));
    let (remote, local) = (b.span(&[0; 64]), a.span(&[1; 64]));
    let key = b.endpoint.export(remote.clone(), Access::ReadWrite).unwrap();
    assert!(a.post(|at, token| at.write(to_b, &key, 0, &local, token)).is_ok());
    network.inject(When::Now, Fault::Kill(0));

    let (to_c, to_a) = (a.peer(&c), c.peer(&a));
    a.endpoint.connect(to_c).unwrap();
    c.endpoint.connect(to_a).unwrap();
    assert_eq!([to_b, to_c].map(|peer| a.failure(peer).cause()), [Cause::LocalFault; 2]);
    assert_eq!(c.failure(to_a).cause(), Cause::Vanished);
    a.endpoint.close(None).unwrap();
    drop(b);
    assert_eq!(*remote.into_region().unwrap(), [0; 64]);
}

#[test]
fn failing_registrations_give_errors_and_software_keys() {
    let network = network(7);
    let ((mut a, to_b), (mut b, _)) = pair(&network);
    let (remote, local) = (b.span(&pattern(1, 9000)), a.span(&[0; 9000]));
    network.inject(When::Now, Fault::FailRegistrations(1, 2));
    let error = b.endpoint.allocate(10, MemoryKind::Host).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Memlock { wanted_bytes: 10, .. }), "{error}");
    let keys = [(); 2].map(|()| b.endpoint.export(remote.clone(), Access::Read).unwrap());
    assert_eq!(keys.map(|key| key.is_on_card()), [false, true]);
    assert!(a.post(|at, token| at.read(to_b, &keys[0], 0, &local, token)).is_ok());
    while !a.log.in_flight.is_empty() {
        poll_all([&mut a, &mut b]);
    }
    assert_eq!(*local.into_region().unwrap(), *pattern(1, 9000));
}

#[test]
fn one_sided_data_lands_late_and_in_pieces() {
    let torn = (0..20).filter(|&seed| {
        let network = network(seed);
        let ((mut a, to_b), (mut b, _)) = pair(&network);
        let (remote, local) = (b.span(&[0; 64]), a.span(&[1; 64]));
        let key = b.endpoint.export(remote.clone(), Access::ReadWrite).unwrap();
        assert!(a.post(|at, token| at.write(to_b, &key, 0, &local, token)).is_ok());
        let mut seen = vec![[0; 64]];
        while !a.log.in_flight.is_empty() {
            a.poll();
            seen.push([0; 64]);
            remote.copy_to(0, seen.last_mut().unwrap());
        }
        assert_eq!((seen[1], seen[seen.len() - 1]), ([0; 64], [1; 64]));
        seen.iter().any(|bytes| bytes.contains(&0) && bytes.contains(&1))
    });
    assert!(torn.count() > 5);
}

#[test]
fn sends_hold_their_slots_until_the_sender_polls() {
    let mut settings = Settings::default();
    (settings.data_credits, settings.queue_depth, settings.in_flight_percent) = (100, 6, 0);
    let network = Network::new(8, settings);
    let ((mut a, to_b), (mut b, to_a)) = pair(&network);
    burst(&mut a, to_b);
    b.receive(to_a, 6);
    network.sleep(SECOND);
    assert!(a.sent(to_b) == 6 && !a.try_send(to_b, Lane::Control, 0));
    a.wait_until(|log| log.credited.contains(&to_b));
    assert!(a.try_send(to_b, Lane::Data, 0));
}
