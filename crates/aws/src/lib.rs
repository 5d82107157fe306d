//! How every client of AWS signs in and reaches it: credentials, proxies, trusted
//! authorities, connections and the service's clock.

mod clock;
mod denial;
mod http;
mod json_client;
mod login;
mod session_name;
mod source;

pub use crate::clock::ServiceClock;
pub use crate::denial::{credentials_error, is_denial_code, lacks_credentials, safe_causes};
pub use crate::http::{Http, Network};
pub use crate::json_client::{JsonClient, JsonService};
pub use crate::login::{Login, Role};
pub use crate::source::CredentialSource;
