//! The files that a login's settings name. The login and the check of a REST config both find them
//! here, so that the two cannot disagree.

use std::path::PathBuf;

use offtake_java::jaas;
use url::Url;

/// The files that the setting `name`, under whatever prefix, would have a login read.
pub fn files_named(name: &str, value: &str) -> Vec<PathBuf> {
    if name.ends_with(".endpoint.url") {
        return file_of_url(value).into_iter().collect();
    }
    if name.ends_with("sasl.jaas.config")
        && let Ok(login) = jaas::parse(value)
    {
        let files = login.options.iter().filter(|(option, _)| option.ends_with(".location"));
        let paths = files.map(|(_, path)| path.trim());
        return paths.filter(|path| !path.is_empty()).map(PathBuf::from).collect();
    }
    Vec::new()
}

pub(crate) fn file_of_url(url: &str) -> Option<PathBuf> {
    Url::parse(url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}
