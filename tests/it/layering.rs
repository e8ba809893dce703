//! The import rule of ARCHITECTURE.md, which also excludes import cycles between modules.

use std::path::{Path, PathBuf};

/// A module may import only the modules after it.
const LAYERS: [&str; 15] = [
    "cli",
    "config",
    "dev",
    "api",
    "console",
    "http",
    "services",
    "jobs",
    "webhooks",
    "resources",
    "pipeline",
    "store",
    "connectors",
    "telemetry",
    "domain",
];

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| list_source_files(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|extension| *extension == "rs").map(|_| path.into()).into_iter().collect(),
    }
}

/// Returns each source file of `module` with its code, excluding comments.
fn read_module(module: &str) -> Vec<(PathBuf, String)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    let path = if directory.is_dir() { directory } else { directory.with_extension("rs") };
    let read_code = |path: PathBuf| {
        let source = std::fs::read_to_string(&path).unwrap();
        (path, source.lines().filter(|line| !line.trim_start().starts_with("//")).collect())
    };
    list_source_files(&path).into_iter().map(read_code).collect()
}

fn get_first_identifier(path: &str) -> &str {
    path.trim().split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}

fn list_imported_modules(code: &str) -> Vec<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    paths.map(get_first_identifier).collect()
}

#[test]
fn every_module_imports_only_lower_layers() {
    for (index, module) in LAYERS.iter().enumerate() {
        for (path, code) in read_module(module) {
            let upward: Vec<_> =
                list_imported_modules(&code).into_iter().filter(|name| !LAYERS[index..].contains(name)).collect();
            assert!(upward.is_empty(), "{} imports {upward:?}", path.display());
        }
    }
}

#[test]
fn handlers_use_services_and_not_the_store_or_the_pipeline() {
    for (path, code) in ["api", "console", "http"].into_iter().flat_map(read_module) {
        assert!(
            !code.replace("Stored", "").contains("Store") && !list_imported_modules(&code).contains(&"pipeline"),
            "{}",
            path.display()
        );
    }
}
