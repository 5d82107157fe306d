use super::*;

/// Notes each call with the second at which it came, and fails the first so many.
struct Recorder {
    began: Instant,
    failures: Mutex<u32>,
    calls: Mutex<Vec<(u64, String)>>,
}

impl Recorder {
    fn note(&self, verb: String, ack_ids: Vec<Bytes>) -> Result<(), Status> {
        let mut failures = lock(&self.failures);
        if *failures > 0 {
            *failures -= 1;
            return Err(Status::unavailable("away"));
        }
        let ids = String::from_utf8(ack_ids.concat()).unwrap();
        lock(&self.calls).push((self.began.elapsed().as_secs(), format!("{verb} {ids}")));
        Ok(())
    }
}

impl Subscriber for Recorder {
    async fn acknowledge(&self, ack_ids: Vec<Bytes>) -> Result<(), Status> {
        self.note("ack".into(), ack_ids)
    }

    async fn set_deadline(&self, ack_ids: Vec<Bytes>, seconds: i32) -> Result<(), Status> {
        self.note(format!("{seconds}s"), ack_ids)
    }

    fn failure(&self, status: &Status) -> Error {
        Error::transient(status.message())
    }
}

/// Holds the messages a, b and c, extending by 30 s for up to 35 s, and closes when `act` is done.
async fn calls_during(act: impl AsyncFnOnce(&Leases<Recorder>, Ticket)) -> Vec<(u64, String)> {
    let recorder = Recorder { began: Instant::now(), failures: 0.into(), calls: Mutex::default() };
    let leases =
        Leases::new(recorder, Arc::default(), Duration::from_secs(30), Duration::from_secs(35));
    let ticket = leases.hold(["a", "b", "c"].map(Bytes::from).into(), 3);
    let acting = async {
        act(&leases, ticket).await;
        leases.close();
    };
    tokio::join!(leases.keep(), acting).0.unwrap();
    lock(&leases.client.calls).clone()
}

fn calls<const N: usize>(calls: [(u64, &str); N]) -> Vec<(u64, String)> {
    calls.map(|(second, call)| (second, call.to_owned())).into()
}

#[tokio::test(start_paused = true)]
async fn deadlines_are_extended_well_ahead_up_to_the_limit_and_the_rest_is_handed_back() {
    let seen = calls_during(async |_, _| sleep(Duration::from_secs(600)).await).await;
    let extended = [(2, "30s abc"), (12, "30s abc"), (22, "30s abc"), (32, "30s abc")];
    assert_eq!(seen, [calls(extended), calls([(600, "0s abc")])].concat());
}

#[tokio::test(start_paused = true)]
async fn only_what_is_delivered_is_acknowledged_and_only_the_rest_is_extended() {
    let seen = calls_during(async |leases, ticket| {
        leases.deliver([(ticket, 2)].into_iter());
        sleep(Duration::from_secs(5)).await;
        assert_eq!(leases.load().0, 1);
    })
    .await;
    assert_eq!(seen, calls([(0, "ack ab"), (2, "30s c"), (5, "0s c")]));
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_an_acknowledgement_that_is_being_retried() {
    let seen = calls_during(async |leases, ticket| {
        *lock(&leases.client.failures) = 3;
        leases.deliver([(ticket, 3)].into_iter());
    })
    .await;
    assert_eq!(Vec::from_iter(seen.iter().map(|(_, call)| call)), ["ack abc"]);
}
