//! `offtake preview`.

use offtake_core::{EncodedBatch, Offsets};

use crate::args::Preview;
use crate::exit::{ExitError, Outcome, print, tell};
use crate::load::load;

pub async fn run(command: Preview) -> Outcome {
    let loaded = load(&command.files)?;
    let [(_, plan)] = &loaded.connectors[..] else {
        return Err(ExitError::Usage("preview takes exactly one connector file".into()));
    };
    let show = |batch: &EncodedBatch| {
        batch.messages.values().try_for_each(|value| print(plan.encoder.display(value)))
    };
    let shown =
        offtake_runtime::preview(plan, Offsets::new(), command.limit, command.idle_timeout, show)
            .await?;
    if shown == 0 && command.limit > 0 {
        tell("the source has no records to show");
    }
    Ok(())
}
