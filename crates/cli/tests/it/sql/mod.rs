//! `offtake sql` and the SQL destination.

/// Makes a test for each database out of each `async fn(Bench)`.
macro_rules! on_each_database {
    ($needs:literal: $($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::sql::support::Bench;

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = $needs]
            async fn sqlite() {
                super::$test(Bench::sqlite()).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = $needs]
            async fn postgres() {
                super::$test(Bench::shared("postgres").await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = $needs]
            async fn mariadb() {
                super::$test(Bench::shared("mariadb").await).await;
            }
        }
    )+};
}

mod access;
mod crashes;
mod documented;
mod folder;
mod inference;
mod ledger;
mod lifecycle;
mod relations;
mod rows;
pub mod support;
pub mod trap;
