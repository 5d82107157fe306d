//! The few Kafka requests that the client library does not offer, written by hand.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const FETCH: (i16, i16) = (1, 4);
const DESCRIBE_ACLS: (i16, i16) = (29, 1);
const CREATE_ACLS: (i16, i16) = (30, 1);
const DELETE_ACLS: (i16, i16) = (31, 1);
const ELECT_LEADERS: (i16, i16) = (43, 1);
const ALTER_PARTITION_REASSIGNMENTS: (i16, i16) = (45, 0);
const LIST_TRANSACTIONS: (i16, i16) = (66, 0);

/// A record batch as the broker stores it.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub records: usize,
    pub bytes: usize,
    /// Whether it is the end of a transaction, and holds no data.
    pub is_marker: bool,
}

/// The batches in the first log segment of a partition that `broker` leads, committed or not.
pub async fn fetch_batches(broker: &str, topic: &str, partition: i32) -> Vec<Batch> {
    let mut request = Vec::new();
    // The replica id of a consumer, the longest wait, and the least and most bytes.
    [-1, 0, 0, i32::MAX].into_iter().for_each(|field| request.put_i32(field));
    request.put_i8(0); // read_uncommitted
    request.put_i32(1);
    put_string(&mut request, topic);
    request.put_i32(1);
    request.put_i32(partition);
    request.put_i64(0); // The offset.
    request.put_i32(i32::MAX);

    let mut reply = call(broker, FETCH, &request).await;
    // The throttle time, and the counts and names of one topic and one partition.
    reply.advance(4 + 4 + 2 + topic.len() + 4 + 4);
    assert_eq!(reply.get_i16(), 0, "the error code of a fetch from {topic}");
    // Two end offsets, no aborted transactions, and the length of the rest.
    reply.advance(8 + 8 + 4 + 4);
    let mut batches = Vec::new();
    while reply.has_remaining() {
        let bytes = 12 + (&reply[8..]).get_i32() as usize;
        let is_marker = (&reply[21..]).get_i16() & 0x20 != 0;
        batches.push(Batch { records: (&reply[57..]).get_i32() as usize, bytes, is_marker });
        reply.advance(bytes);
    }
    batches
}

/// The producers whose commit this broker has confirmed, and not yet marked in every partition.
pub async fn committing_producers(broker: &str) -> io::Result<BTreeSet<i64>> {
    // This request has the compact encoding: a length is one too high, and a zero ends each struct,
    // the header too. It filters by one state, and by no producer.
    let request = b"\x00\x02\x0ePrepareCommit\x01\x00";
    let mut reply = try_call(broker, LIST_TRANSACTIONS, request).await?;
    // The header's end, the throttle time, the error code, and no unknown states.
    reply.advance(1 + 4 + 2 + 1);
    let length = |reply: &mut Bytes| prost::encoding::decode_varint(reply).unwrap() as usize - 1;
    let mut producers = BTreeSet::new();
    for _ in 0..length(&mut reply) {
        let transactional_id = length(&mut reply);
        reply.advance(transactional_id);
        producers.insert(reply.get_i64());
        let state = length(&mut reply);
        reply.advance(state + 1);
    }
    Ok(producers)
}

/// Asks for partition 0 to have these replicas, and for the first of them to lead it.
pub async fn prefer_leader(broker: &str, topic: &str, replicas: [i32; 3]) {
    const TIMEOUT_MS: i32 = 30_000;
    // The compact encoding, as above: one topic, one partition and three replicas.
    let mut request = vec![0];
    request.put_i32(TIMEOUT_MS);
    request.put_slice(&[2, topic.len() as u8 + 1]);
    request.put_slice(topic.as_bytes());
    request.put_slice(&[2, 0, 0, 0, 0, 4]);
    replicas.into_iter().for_each(|replica| request.put_i32(replica));
    request.put_slice(&[0, 0, 0]);
    call(broker, ALTER_PARTITION_REASSIGNMENTS, &request).await;

    // An election of the preferred leader, for one topic and its partition 0.
    let mut request = vec![0, 0, 0, 0, 1];
    put_string(&mut request, topic);
    [1, 0, TIMEOUT_MS].into_iter().for_each(|field| request.put_i32(field));
    call(broker, ELECT_LEADERS, &request).await;
}

/// What an ACL is about.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read = 3,
    Write = 4,
    Describe = 8,
}

/// An ACL that allows something, encoded. The same bytes serve as a filter that matches it.
pub struct Acl(Vec<u8>);

impl Acl {
    pub fn new(user: &str, right: Right, resource: Resource) -> Self {
        const LITERAL: i8 = 3;
        const ALLOW: i8 = 3;
        let (kind, name) = match resource {
            Resource::Topic(name) => (2, name),
            Resource::Group(name) => (3, name),
            Resource::TransactionalId(name) => (5, name),
        };
        let mut bytes = vec![kind];
        put_string(&mut bytes, name);
        bytes.put_i8(LITERAL);
        put_string(&mut bytes, &format!("User:{user}"));
        put_string(&mut bytes, "*");
        bytes.put_i8(right as i8);
        bytes.put_i8(ALLOW);
        Self(bytes)
    }

    pub async fn create(&self, broker: &str) {
        self.change(broker, CREATE_ACLS).await;
    }

    pub async fn delete(&self, broker: &str) {
        self.change(broker, DELETE_ACLS).await;
    }

    pub async fn is_known_to(&self, broker: &str) -> bool {
        let mut reply = call(broker, DESCRIBE_ACLS, &self.0).await;
        reply.advance(4); // The throttle time.
        assert_eq!(reply.get_i16(), 0, "the error code of DescribeAcls");
        let message = reply.get_i16().max(0);
        reply.advance(message as usize);
        reply.get_i32() > 0
    }

    async fn change(&self, broker: &str, api: (i16, i16)) {
        // On a busy machine the brokers may be choosing a new controller.
        const REQUEST_TIMED_OUT: i16 = 7;
        let code = crate::eventually("a change of ACLs", async || {
            let mut reply = call(broker, api, &[&1_i32.to_be_bytes(), &self.0[..]].concat()).await;
            reply.advance(4 + 4); // The throttle time, and the count of one result.
            Some(reply.get_i16()).filter(|code| *code != REQUEST_TIMED_OUT)
        });
        assert_eq!(code.await, 0, "the error code of a change of ACLs");
    }
}

async fn call(broker: &str, api: (i16, i16), body: &[u8]) -> Bytes {
    try_call(broker, api, body).await.unwrap()
}

/// Sends one request, given its API key and version, and returns the reply's body.
async fn try_call(broker: &str, (key, version): (i16, i16), body: &[u8]) -> io::Result<Bytes> {
    let mut request = Vec::new();
    request.put_i16(key);
    request.put_i16(version);
    request.put_i32(0); // The correlation id, with which the reply begins.
    put_string(&mut request, "testkit");
    request.put_slice(body);
    let mut socket = TcpStream::connect(broker).await?;
    let length = request.len() as i32;
    socket.write_all(&[&length.to_be_bytes(), &request[..]].concat()).await?;
    let mut reply = vec![0; socket.read_i32().await? as usize];
    socket.read_exact(&mut reply).await?;
    Ok(Bytes::from(reply).slice(4..))
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}
