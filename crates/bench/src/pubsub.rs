//! Pub/Sub's subscriber calls over gRPC, with the service's flow control.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tokio::sync::mpsc;

use crate::control::Replay;
use crate::stream::{FIRST_NUMBER, Stream};

/// A flag and a length precede each gRPC message.
const PREFIX: usize = 5;
/// The service's ack ids are long. Ours are the streaming pull's number, this, and the record's number.
const ACK_PADDING: &[u8] = &[b'A'; 166];
const PULL_DIGITS: usize = 4;
const TICK: Duration = Duration::from_millis(2);

/// `AcknowledgeRequest` is the start of `StreamingPullRequest`, so this reads both.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub subscription: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub ack_ids: Vec<Bytes>,
    #[prost(uint64, tag = "7")]
    pub max_outstanding_messages: u64,
    #[prost(uint64, tag = "8")]
    pub max_outstanding_bytes: u64,
}

pub async fn call(
    State(replay): State<Arc<Replay>>,
    Path(method): Path<String>,
    body: Body,
) -> Result<Response, StatusCode> {
    let mut requests = body.into_data_stream();
    let first = first_message(&mut requests).await.ok_or(StatusCode::BAD_REQUEST)?;
    let read = || {
        let request = Request::decode(first.clone()).ok()?;
        Some((replay.stream(request.subscription.rsplit('/').next()?)?, request))
    };
    match method.as_str() {
        "StreamingPull" => {
            let (stream, request) = read().ok_or(StatusCode::NOT_FOUND)?;
            let (pages, mut to_send) = mpsc::channel(1);
            tokio::spawn(async move {
                tokio::select! {
                    () = feed(&stream, &request, &pages) => {}
                    () = answer_pings(requests, &pages) => {}
                }
            });
            return Ok(reply(futures::stream::poll_fn(move |context| to_send.poll_recv(context))));
        }
        "Acknowledge" => {
            let (stream, request) = read().ok_or(StatusCode::NOT_FOUND)?;
            stream.acknowledged.send_modify(|counts| {
                for pull in request.ack_ids.iter().filter_map(|id| pull_of(id)) {
                    if let Some(count) = counts.get_mut(pull) {
                        *count += 1;
                    }
                }
            });
        }
        _ => {}
    }
    // Answering before the request has ended would reset its stream.
    while let Some(Ok(_)) = requests.next().await {}
    Ok(reply(futures::stream::iter([empty()])))
}

fn pull_of(ack_id: &[u8]) -> Option<usize> {
    str::from_utf8(ack_id.get(..PULL_DIGITS)?).ok()?.parse().ok()
}

async fn first_message(requests: &mut BodyDataStream) -> Option<Bytes> {
    let mut read = BytesMut::new();
    loop {
        read.extend_from_slice(&requests.next().await?.ok()?);
        if let [_, a, b, c, d, message @ ..] = &read[..] {
            let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
            if message.len() >= length {
                return Some(read.freeze().slice(PREFIX..PREFIX + length));
            }
        }
    }
}

fn empty() -> Bytes {
    Bytes::from_static(&[0; PREFIX])
}

fn reply(messages: impl futures::Stream<Item = Bytes> + Send + 'static) -> Response {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    let end = futures::stream::iter([Frame::trailers(trailers)]);
    let frames = messages.map(Frame::data).chain(end).map(Ok::<_, Infallible>);
    ([(CONTENT_TYPE, "application/grpc")], Body::new(StreamBody::new(frames))).into_response()
}

/// Returns when the subscriber has gone.
async fn answer_pings(mut requests: BodyDataStream, pages: &mpsc::Sender<Bytes>) {
    while let Some(Ok(_)) = requests.next().await {
        let _ = pages.send(empty()).await;
    }
}

/// Each streaming pull has a flow limit of its own, as it has in the service.
async fn feed(stream: &Stream, limits: &Request, pages: &mpsc::Sender<Bytes>) {
    let spec = &stream.spec;
    let by_size = limits.max_outstanding_bytes / spec.payload_bytes as u64;
    let stated = [limits.max_outstanding_messages, by_size].into_iter().filter(|limit| *limit > 0);
    let window = stated.min().unwrap_or(u64::MAX);
    let (mut pull, mut sent) = (0, 0u64);
    stream.acknowledged.send_modify(|counts| {
        pull = counts.len();
        counts.push(0);
    });
    let mut acknowledged = stream.acknowledged.subscribe();
    stream.count_reader();
    stream.await_release().await;
    while let Ok(place) = pages.reserve().await {
        let room = |counts: &[u64]| window - sent.saturating_sub(counts[pull]);
        let Ok(room) =
            acknowledged.wait_for(|counts| room(counts) > 0).await.map(|counts| room(&counts))
        else {
            return;
        };
        let (indexes, is_behind) = stream.take(0, None, room.min(spec.page));
        if !indexes.is_empty() {
            sent += indexes.end - indexes.start;
            place.send(page(stream, pull, indexes));
        }
        if !is_behind {
            tokio::time::sleep(TICK).await;
        }
    }
}

/// A `StreamingPullResponse`.
fn page(stream: &Stream, pull: usize, indexes: std::ops::Range<u64>) -> Bytes {
    let pull = format!("{pull:0PULL_DIGITS$}");
    let size = (indexes.end - indexes.start) as usize * (stream.spec.payload_bytes + 260);
    let mut out = Vec::with_capacity(PREFIX + size);
    out.resize(PREFIX, 0);
    let (mut time, mut attribute, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    prost::encoding::uint64::encode(1, &stream.stamp, &mut time);
    let (mut ack_id, mut data_head, mut message_head) = (Vec::new(), Vec::new(), Vec::new());
    head(1, stream.spec.payload_bytes, &mut data_head);
    for index in indexes {
        let mut digits = itoa::Buffer::new();
        let number = digits.format(FIRST_NUMBER + index).as_bytes();
        [&mut attribute, &mut rest, &mut ack_id, &mut message_head]
            .into_iter()
            .for_each(Vec::clear);
        field(1, &[b"key"], &mut attribute);
        field(2, &[b"key-", number], &mut attribute);
        field(2, &[&attribute], &mut rest);
        field(3, &[b"123456", number], &mut rest);
        field(4, &[&time], &mut rest);
        field(1, &[pull.as_bytes(), ACK_PADDING, number], &mut ack_id);
        let payload = stream.payload(index).raw.as_bytes();
        head(2, data_head.len() + payload.len() + rest.len(), &mut message_head);
        field(1, &[&ack_id, &message_head, &data_head, payload, &rest], &mut out);
    }
    let length = (out.len() - PREFIX) as u32;
    out[1..PREFIX].copy_from_slice(&length.to_be_bytes());
    out.into()
}

fn head(tag: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

fn field(tag: u32, parts: &[&[u8]], out: &mut Vec<u8>) {
    head(tag, parts.iter().map(|part| part.len()).sum(), out);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
