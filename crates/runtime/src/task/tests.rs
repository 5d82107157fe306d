use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::{Config, Problems};
use offtake_core::{Error, MemoryStore, lock};
use tokio::time::{Instant, sleep};

use crate::fakes::{self, Fault, PACE, RECORDS, Script};
use crate::{Origin, Task, TaskOptions, TaskState};

fn spawn(faults: impl IntoIterator<Item = (u64, Fault)>) -> (Task, Arc<Script>) {
    let (_, config, script) = fakes::connector();
    lock(&script.faults).extend(faults);
    let plan = fakes::planner().plan(&config, Origin::Local, &mut Problems::default()).unwrap();
    let options =
        TaskOptions { until_idle: Some(Duration::ZERO), ..TaskOptions::new(&Config::default()) };
    (Task::spawn(Arc::new(plan), 0, Arc::new(MemoryStore::default()), options), script)
}

fn failure(at: u64, error: Error) -> (u64, Fault) {
    (at, Fault::Fail(error.into()))
}

#[tokio::test(start_paused = true)]
async fn after_transient_faults_it_backs_off_and_resumes_from_the_committed_offset() {
    let (task, script) = spawn((0..12).map(|_| failure(4, Error::transient("away"))));
    task.ended().await.unwrap();
    assert_eq!(*lock(&script.delivered), Vec::from_iter(0..RECORDS));

    let opened_at = lock(&script.opened_at);
    let pauses: Vec<_> = opened_at[1..].windows(2).map(|pair| pair[1] - pair[0] - PACE).collect();
    assert!(
        pauses[0] < Duration::from_secs(1) && pauses[10] > Duration::from_secs(1),
        "{pauses:?}"
    );
    assert!(pauses.iter().all(|pause| *pause <= Duration::from_secs(10)), "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_or_a_fence_ends_it_with_nothing_delivered_past_that() {
    for error in [Error::fatal("broken"), Error::fenced("taken")] {
        let (task, script) = spawn([failure(4, error.clone())]);
        assert_eq!(task.ended().await.unwrap_err().message, error.message);
        assert_eq!(*lock(&script.delivered), [0, 1, 2, 3]);
        assert_eq!((lock(&script.opened_at).len(), task.budget.in_use()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_or_a_full_disk_fails_a_first_write_and_is_retried_after_that() {
    for error in [Error::denied("no"), Error::fatal("No space left on device (os error 28)")] {
        let (task, _) = spawn([failure(0, error.clone())]);
        assert_eq!(task.ended().await.unwrap_err().message, error.message);

        let (task, script) = spawn((0..30).map(|_| failure(4, error.clone())));
        task.ended().await.unwrap();
        assert_eq!(*lock(&script.delivered), Vec::from_iter(0..RECORDS));
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_first_write_is_retried_once_another_task_of_the_connector_has_delivered() {
    let (_, config, script) = fakes::connector();
    let plan = fakes::planner().plan(&config, Origin::Local, &mut Problems::default()).unwrap();
    let (plan, options) = (Arc::new(plan), TaskOptions::new(&Config::default()));
    let options = TaskOptions { until_idle: Some(Duration::ZERO), ..options };
    for id in 0..2 {
        let task = Task::spawn(plan.clone(), id, Arc::new(MemoryStore::default()), options.clone());
        task.ended().await.unwrap();
        lock(&script.faults).push_back(failure(0, Error::denied("no")));
    }
    assert_eq!(lock(&script.opened_at).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_pause_does_not_count_towards_how_long_a_denial_has_lasted() {
    let (task, _) = spawn((0..20).map(|_| failure(1, Error::denied("no"))));
    sleep(PACE * 10).await;
    task.set_paused(true);
    sleep(Duration::from_secs(7200)).await;
    task.set_paused(false);
    task.ended().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_shortage_of_descriptors_is_retried_from_the_start_and_fails_after_an_hour() {
    let shortage = || failure(0, Error::fatal("socket: Too many open files"));
    let (began, (task, _)) = (Instant::now(), spawn((0..1000).map(|_| shortage())));
    let failure = task.ended().await.unwrap_err().message;
    assert!(failure.contains("errors.retry.access.timeout.ms"), "{failure}");
    assert_eq!(began.elapsed().as_secs() / 60, 60);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_destination_is_reported_and_a_stop_gives_up_after_the_grace_period() {
    let (task, _) = spawn([(0, Fault::Hang)]);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(task.monitor.retry_status(), None);
    sleep(2 * PACE).await;
    assert!(task.monitor.retry_status().unwrap().contains("has not answered for 10 s"));

    let asked_at = Instant::now();
    assert!(task.stop().await.unwrap_err().message.contains("still unconfirmed"));
    assert_eq!(asked_at.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_clean_when_it_meets_a_passing_fault_of_the_source() {
    for (fault, is_clean) in [(Error::transient("away"), true), (Error::fatal("broken"), false)] {
        let (task, script) = spawn([]);
        *lock(&script.read_fault) = Some(fault);
        sleep(PACE / 2).await;
        assert_eq!(task.stop().await.is_ok(), is_clean);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_it_for_as_long_as_it_lasts() {
    let (task, script) = spawn([]);
    sleep(PACE * 7 / 2).await;
    task.set_paused(true);
    sleep(Duration::from_secs(3600)).await;
    assert!(matches!(task.state(), TaskState::Paused));
    assert_eq!(*lock(&script.delivered), [0, 1, 2]);

    task.set_paused(false);
    task.ended().await.unwrap();
    assert_eq!(*lock(&script.delivered), Vec::from_iter(0..RECORDS));
}
