//! The docs and the deployment files agree with the program's commands, settings and layers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;
use tochi_model::layer::{BUILT_IN_LAYERS, BuiltInLayer, LayerGroup};

use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns the path and the text of each file under `paths` that has one of `extensions`.
fn read_text_files(paths: &[&str], extensions: &[&str]) -> Vec<(PathBuf, String)> {
    let files = paths
        .iter()
        .flat_map(|path| walkdir::WalkDir::new(get_repository_root().join(path)))
        .map(|file| file.unwrap().into_path());
    let files = files.filter(|path| {
        path.extension()
            .is_some_and(|actual| extensions.iter().any(|extension| actual == *extension))
    });
    files.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn read_doc_pages() -> Vec<(PathBuf, String)> {
    read_text_files(
        &["docs", "README.md", "README.ja.md", "ARCHITECTURE.md", "CONTRIBUTING.md"],
        &["md"],
    )
}

/// Returns the first capture group of each match of `pattern` in `text`.
fn find_captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

/// Splits `line` as a shell would, up to the first comment, pipe or redirection.
fn split_shell_words(line: &str) -> Vec<String> {
    let words = find_captures(r#"('[^']*'|"[^"]*"|[^ ]+)"#, line).into_iter();
    words
        .take_while(|word| !["#", "|", "<", ">", "&"].contains(&&**word))
        .map(|word| word.trim_matches(['\'', '"']).into())
        .collect()
}

fn as_strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

/// Returns the name and the help text of each leaf command under `path`.
fn list_commands(sandbox: &Sandbox, path: &[&str]) -> Vec<(String, String)> {
    let help = sandbox.run_ok(&[path, &["--help"]].concat());
    let list =
        help.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    let subcommands =
        find_captures("(?m)^  ([a-z]+)", list).into_iter().filter(|name| name != "help");
    let leaves: Vec<_> =
        subcommands.flat_map(|name| list_commands(sandbox, &[path, &[&name]].concat())).collect();
    if leaves.is_empty() { vec![(path.join(" "), help)] } else { leaves }
}

#[test]
fn each_command_has_an_example_and_is_in_the_reference_and_the_completions() {
    let sandbox = Sandbox::new();
    let reference = &read_text_files(&["docs/commands.md"], &["md"])[0].1;
    let commands = list_commands(&sandbox, &[]);
    let completions = sandbox.run_ok(&["completions", "bash"]);
    assert!(commands.len() > 40);
    for (command, help) in commands {
        assert!(
            help.split_once("Example")
                .is_some_and(|(_, example)| example.contains(&format!("tochi {command}"))),
            "{command}"
        );
        let listed =
            Regex::new(&format!(r"`{}\b", command.replace(' ', r" ([a-z]+\\\|)*"))).unwrap();
        assert!(listed.is_match(reference), "{command} is not in the reference");
        assert!(completions.contains(command.rsplit(' ').next().unwrap()));
    }
}

#[test]
fn each_documented_command_line_parses() {
    let sandbox = Sandbox::new();
    let from_help = list_commands(&sandbox, &[])
        .into_iter()
        .flat_map(|(_, help)| find_captures(r"(?m)^(?:Examples?:| {9}) tochi (.*)", &help));
    let from_docs = read_doc_pages()
        .into_iter()
        .flat_map(|(_, page)| find_captures("(?s)```sh\n(.*?)```", &page));
    let from_docs =
        from_docs.flat_map(|block| find_captures(r"(?m)^(?:[A-Z_]+=[^ ]+ )*tochi (.*)", &block));
    let from_deployments =
        read_text_files(&["deploy"], &["yaml"]).into_iter().flat_map(|(_, text)| {
            find_captures(r"(?:args|command): \[((?:db|worker|serve|watch)\b.*)\]", &text)
        });
    let lines: BTreeSet<_> = from_help
        .chain(from_docs)
        .chain(from_deployments.map(|list| list.replace(',', "")))
        .collect();
    assert!(lines.len() > 80 && lines.contains("watch check --log json"));
    for line in lines {
        // The invalid `TOCHI_ENV` is rejected after argument parsing and before any side effect.
        let output = sandbox
            .command(&as_strs(&split_shell_words(&line)))
            .env("TOCHI_ENV", "none")
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.contains("TOCHI_ENV") || line.contains("--help"),
            "tochi {line}: {message}"
        );
    }
}

#[test]
fn the_documented_settings_and_layers_match_the_program() {
    let sandbox = Sandbox::new();
    let docs = read_doc_pages().into_iter().map(|(_, page)| page).collect::<String>();
    sandbox.write("tochi-data/tochi.toml", "unknown = 1");
    let settings_error = sandbox.run(&["status"]).stderr;
    sandbox.write("tochi-data/tochi.toml", "[publishers]\nunknown = 1");
    let publishers_error = sandbox.run(&["gather", "11999", "--dry-run"]).stderr;
    let keys = [
        find_captures("`([a-z_]+)`", settings_error.split_once("expected").unwrap().1),
        find_captures(
            r"([a-z]+(?:_[a-z0-9]+)+)",
            publishers_error.split_once("unknown").unwrap().1,
        ),
    ]
    .concat();
    assert!(keys.len() > 30, "{keys:?}");
    for key in keys.iter().filter(|key| *key != "publishers") {
        assert!(
            [format!("`{key}`"), format!("{key} = "), format!("`TOCHI_{}`", key.to_uppercase())]
                .iter()
                .any(|form| docs.contains(form)),
            "{key} is not in the docs"
        );
    }
    let env_only_names = [
        "data",
        "env",
        "log",
        "memory",
        "web_password",
        "worker_password",
        "migrator_password",
        "test_postgres",
        "test_s",
        "test_seeds",
        "fuzz",
    ];
    let deployment_text: String =
        read_text_files(&["deploy"], &["yaml"]).into_iter().map(|(_, text)| text).collect();
    for name in find_captures("TOCHI_([A-Z][A-Z_]*)", &(deployment_text + &docs))
        .iter()
        .map(|name| name.to_lowercase())
    {
        assert!(
            keys.contains(&name) || env_only_names.contains(&&*name),
            "there is no setting {name}"
        );
    }
    for (path, page) in read_text_files(&["docs/layers.md", "docs/checked.md"], &["md"]) {
        for BuiltInLayer { name, .. } in BUILT_IN_LAYERS.iter() {
            assert!(page.contains(&format!("`{name}`")), "{} lacks {name}", path.display());
        }
    }
    for LayerGroup { name, layer_names } in LayerGroup::list_all() {
        let row = &find_captures(&format!(r"(?m)^\| `{name}` \| (`.*)"), &docs)[0];
        let documented = BTreeSet::from_iter(find_captures("`([^`]+)`", row));
        assert_eq!(documented, layer_names.into_iter().map(String::from).collect(), "{name}");
    }
}

#[test]
fn each_relative_link_and_anchor_resolves() {
    for (path, page) in read_doc_pages() {
        for link in find_captures(r"\]\(([^):]+)\)", &page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                if file.is_empty() { path.clone() } else { path.with_file_name("").join(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            let to_slug = |heading: &String| {
                heading
                    .to_lowercase()
                    .replace(
                        |character: char| {
                            !character.is_alphanumeric() && !" -_".contains(character)
                        },
                        "",
                    )
                    .replace(' ', "-")
            };
            let read_headings =
                || find_captures("(?m)^#+ (.*)", &std::fs::read_to_string(&target).unwrap());
            assert!(
                anchor.is_empty() || read_headings().iter().map(to_slug).any(|slug| slug == anchor),
                "{}: {link}",
                path.display()
            );
        }
    }
}

#[test]
fn the_first_ward_tutorial_runs_as_documented() {
    let sandbox = Sandbox::new();
    let _mirror = Mirror::start_with_town(&sandbox);
    sandbox.write("portfolio.csv", "物件名,住所\n甲ビル,埼玉県架空市本町\n");
    let page = &read_text_files(&["docs/first-ward.md"], &["md"])[0].1;
    // Substitute the mirror's town for the real ward.
    let substitutions = [
        ("千代田区丸の内2-4-1", "36.00022,139.50028"),
        ("千代田区", "架空市"),
        ("丸の内ビル", "甲ビル"),
        ("35.6812,139.7671", "36.00022,139.50028"),
    ];
    let lines = find_captures(
        "(?m)^tochi (.*)",
        &substitutions
            .iter()
            .fold(page.clone(), |page, (real, synthetic)| page.replace(real, synthetic)),
    );
    assert!(lines.len() > 8);
    for line in lines {
        if line == "serve" {
            assert!(sandbox.start_server("serve").get_text("/search?q=11999").contains("<html"));
        } else if line.contains("DNK-") {
            assert!(
                sandbox
                    .run_ok(&["show", &sandbox.get_asset_id("plateau:11999-bldg-1")])
                    .contains("甲ビル")
            );
        } else {
            sandbox.run_ok(&as_strs(&split_shell_words(&line)));
        }
    }
    assert!(String::from_utf8(sandbox.read("matched.csv")).unwrap().contains("DNK-"));
}
