//! How Kinesis, Glue and MSK sign in to AWS and reach it: credentials, proxies, trusted
//! authorities, connections and the service's clock.

mod clock;
mod denial;
mod http;
mod login;
mod session_name;
mod source;

pub use crate::clock::ServiceClock;
pub use crate::denial::{credentials_error, is_denial_code, lacks_credentials, safe_causes};
pub use crate::http::{Http, Network};
pub use crate::login::{Login, Role};
pub use crate::source::CredentialSource;
