//! Gets the profiles that the page shows.

use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::why::details;

use crate::failure::{Failed, Failure, Result};
use crate::input::Input;
use crate::input::load::Loader;
use crate::input::source::Source;

/// Gets a profile with `load`, and gives it and its details their owners.
pub fn take(
    input: &Input,
    query: &Query,
    load: impl FnOnce(&mut Loader, &[Source]) -> Result<Profile>,
) -> Result<(Profile, Failed)> {
    let (mut profile, failed) = input.prepare(query, load)?;
    input.config.apply(&mut profile, query)?;

    details(&mut profile).retain(|inner| input.wants_node(&inner.node));
    for inner in details(&mut profile) {
        input.config.apply(&mut inner.profile, query)?;
    }
    Ok((profile, failed))
}

/// One view of the sources as they are now.
pub fn take_view(input: &Input, query: &Query) -> Result<(Profile, Failed)> {
    let load = if query.spec.explains {
        Loader::detailed
    } else {
        Loader::merged
    };
    let (profile, failed) = take(input, query, load)?;
    if !query.spec.explains && profile.info().view != query.spec.view {
        let name = query.spec.name;
        let fix = "give HOST:PORT, and not the URL of one profile";
        return Err(Failure::Failed(format!(
            "this source has no {name} view; {fix}"
        )));
    }
    Ok((profile, failed))
}
