//! The messages that the fake subscription reads and writes.

use std::collections::HashMap;

use prost::Message;
use tonic::{Code, Status};

#[derive(Clone, PartialEq, Message)]
pub struct PullRequest {
    #[prost(string, tag = "1")]
    pub subscription: String,
    #[prost(int32, tag = "5")]
    pub ack_deadline_seconds: i32,
    #[prost(string, tag = "6")]
    pub client_id: String,
    #[prost(int64, tag = "7")]
    pub max_outstanding_messages: i64,
    #[prost(int64, tag = "8")]
    pub max_outstanding_bytes: i64,
    #[prost(int64, tag = "10")]
    pub protocol_version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct PullResponse {
    #[prost(message, repeated, tag = "1")]
    pub received: Vec<Received>,
    #[prost(message, optional, tag = "4")]
    pub properties: Option<Properties>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Properties {
    #[prost(bool, tag = "1")]
    pub exactly_once: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Received {
    #[prost(string, tag = "1")]
    pub ack_id: String,
    #[prost(message, optional, tag = "2")]
    pub message: Option<super::Message>,
}

/// An `Acknowledge`, `ModifyAckDeadline` or `GetSubscription` request.
#[derive(Clone, PartialEq, Message)]
pub struct Ids {
    #[prost(string, tag = "1")]
    pub subscription: String,
    #[prost(string, repeated, tag = "2")]
    pub to_ack: Vec<String>,
    #[prost(int32, tag = "3")]
    pub seconds: i32,
    #[prost(string, repeated, tag = "4")]
    pub to_modify: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    #[prost(int32, tag = "2")]
    pub kind: i32,
    #[prost(string, tag = "3")]
    pub definition: String,
}

/// A `google.rpc.Status` whose one detail is an `ErrorInfo`, packed as an `Any`.
#[derive(Clone, PartialEq, Message)]
struct Details {
    #[prost(message, required, tag = "3")]
    detail: Packed,
}

#[derive(Clone, PartialEq, Message)]
struct Packed {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(message, required, tag = "2")]
    info: Info,
}

#[derive(Clone, PartialEq, Message)]
struct Info {
    #[prost(map = "string, string", tag = "3")]
    reasons: HashMap<String, String>,
}

pub fn refusal(reasons: HashMap<String, String>) -> Status {
    let type_url = "type.googleapis.com/google.rpc.ErrorInfo".into();
    let details = Details { detail: Packed { type_url, info: Info { reasons } } };
    Status::with_details(Code::InvalidArgument, "some ids failed", details.encode_to_vec().into())
}
