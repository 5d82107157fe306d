//! Takes the body of a successful reply from the SDK, unread. The SDK would load all of it before
//! its size could be charged to the budget. Errors are still the SDK's to read.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use bytes::Bytes;
use offtake_core::lock;

/// A length that the other side states is trusted only this far before the bytes arrive.
const LARGEST_ALLOCATION: usize = 16 << 20;

#[derive(Debug)]
pub struct Body {
    /// As the reply's head states it.
    pub length: Option<usize>,
    /// `None` once it has ended.
    stream: Option<ByteStream>,
    /// Received and not yet read.
    ahead: VecDeque<Bytes>,
}

impl Body {
    /// Appends to `out` until that holds `length` bytes. Returns false if the body ends first.
    pub async fn read(&mut self, out: &mut Vec<u8>, length: usize) -> Result<bool, BoxError> {
        out.reserve_exact(length.min(LARGEST_ALLOCATION).saturating_sub(out.len()));
        while out.len() < length {
            if let Some(mut chunk) = self.ahead.pop_front() {
                out.extend_from_slice(&chunk.split_to(chunk.len().min(length - out.len())));
                if !chunk.is_empty() {
                    self.ahead.push_front(chunk);
                }
            } else if self.receive().await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns true once `length` bytes wait to be read, and false if the body ends first.
    /// Nothing is lost if the call is cancelled.
    pub async fn look_ahead(&mut self, length: usize) -> Result<bool, BoxError> {
        let mut waiting: usize = self.ahead.iter().map(Bytes::len).sum();
        while waiting < length {
            match self.receive().await? {
                Some(received) => waiting += received,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Returns the length of the chunk that came, or `None` at the end.
    async fn receive(&mut self) -> Result<Option<usize>, BoxError> {
        if let Some(stream) = &mut self.stream
            && let Some(chunk) = stream.try_next().await?
        {
            let length = chunk.len();
            self.ahead.push_back(chunk);
            return Ok(Some(length));
        }
        self.stream = None;
        Ok(None)
    }
}

/// Given to one call as its interceptor, it keeps the body and leaves the SDK an empty one.
#[derive(Clone, Debug, Default)]
pub struct BodyTaker(Arc<Mutex<Option<Body>>>);

impl BodyTaker {
    pub fn take(&self) -> Option<Body> {
        lock(&self.0).take()
    }
}

impl Intercept for BodyTaker {
    fn name(&self) -> &'static str {
        "BodyTaker"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        if response.status().is_success() {
            let length = response.headers().get("content-length").and_then(|n| n.parse().ok());
            let stream = ByteStream::new(std::mem::replace(response.body_mut(), SdkBody::empty()));
            *lock(&self.0) = Some(Body { length, stream: Some(stream), ahead: VecDeque::new() });
        }
        Ok(())
    }
}
