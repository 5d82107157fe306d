//! Who a connector signs in to AWS as, for Kinesis and for Glue.

use super::Key;

pub const ACCESS_KEY: Key = Key::secret(
    "aws.access.key.id",
    "A static access key. Without one, the SDK's default credential chain is used.",
)
.also(&["kinesis.credentials.provider.sts.aws.access.key.id"]);
pub const SECRET_KEY: Key = Key::secret("aws.secret.access.key", "The access key's secret.")
    .also(&["aws.secret.key.id", "kinesis.credentials.provider.sts.aws.secret.key.id"]);
pub const SESSION_TOKEN: Key =
    Key::secret("aws.session.token", "The token of a temporary access key.");
pub const ROLE: Key = Key::text("aws.role.arn", "A role to assume with the credentials above.")
    .also(&["kinesis.credentials.provider.sts.role.arn", "aws.assume.role.arn", "sts.role.arn"]);
pub const ROLE_SESSION: Key =
    Key::text("aws.role.session.name", "The assumed role's session name.")
        .also(&["kinesis.credentials.provider.sts.role.session.name", "sts.role.session.name"])
        .or("offtake");
pub const ROLE_EXTERNAL_ID: Key =
    Key::secret("aws.role.external.id", "The external id that the role's trust policy demands.")
        .also(&["kinesis.credentials.provider.sts.role.external.id", "sts.role.external.id"]);
pub const STS_ENDPOINT: Key =
    Key::text("aws.sts.endpoint", "Another endpoint for assuming the role.");
