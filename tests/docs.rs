//! The manual's links lead somewhere, and its examples are valid.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    anchors: Vec<String>,
    links: Vec<String>,
    /// Each block of code, after its label.
    examples: Vec<(String, String)>,
}

/// The anchor that GitHub makes of a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

fn read(path: &Path) -> Page {
    let (source, mut page, mut text) = (fs::read_to_string(path).unwrap(), Page::default(), String::new());
    let mut label = String::new();
    for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. }) => page.links.push(dest_url.to_string()),
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(words))) => {
                (label, text) = (words.to_string(), String::new())
            }
            Event::Text(words) | Event::Code(words) => text.push_str(&words),
            Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
            Event::End(TagEnd::CodeBlock) => page.examples.push((std::mem::take(&mut label), text.clone())),
            _ => {}
        }
    }
    page
}

fn pages() -> Vec<PathBuf> {
    let files = [".", "docs"].into_iter().flat_map(|folder| fs::read_dir(lab::repository().join(folder)).unwrap());
    files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

#[test]
fn each_link_leads_to_a_file_and_a_heading_and_the_readme_to_each_page() {
    let mut broken = Vec::new();
    for path in pages() {
        let page = read(&path);
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = path.with_file_name(file);
            let has_heading = |page: &Page| page.anchors.iter().any(|anchor| anchor == heading);
            let is_sound = match (file, heading) {
                ("", _) => has_heading(&page),
                (_, "") => target.exists(),
                _ => target.exists() && has_heading(&read(&target)),
            };
            broken.extend((!is_sound).then(|| format!("{}: {link}", path.display())));
        }
    }
    let listed = read(&lab::repository().join("README.md")).links;
    let is_listed = |path: &PathBuf| path.ends_with("README.md") || listed.iter().any(|link| path.ends_with(link));
    broken.extend(
        pages().into_iter().filter(|path| !is_listed(path)).map(|path| format!("no link to {}", path.display())),
    );
    assert_eq!(broken, [""; 0]);
}

/// A block labelled `yaml` holds values or our resources. `yaml recipe` is a recipe, and `yaml other` is for another
/// program.
#[test]
fn each_yaml_example_is_valid() {
    let (file, mut checked) = (tempfile::NamedTempFile::new().unwrap(), 0);
    for path in pages() {
        for (label, example) in read(&path).examples.into_iter().filter(|(label, _)| label.starts_with("yaml")) {
            let place = format!("{}:\n{example}", path.display());
            assert!(
                serde_yaml::from_str::<serde_json::Value>(&example).is_ok_and(|value| value.is_object()),
                "{place}"
            );
            let command = match label.as_str() {
                "yaml" => ["validate", "-f"],
                "yaml recipe" => ["values", "--recipe"],
                "yaml other" => continue,
                _ => panic!("the label {label} is unknown in {place}"),
            };
            fs::write(&file, &example).unwrap();
            let mut program = Command::new(env!("CARGO_BIN_EXE_gpu-operator"));
            program.env_clear().env("PATH", lab::program("helm").unwrap().with_file_name(""));
            let output = program.args(command).arg(file.path()).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(output.status.success() && !said.contains("has no effect"), "{place}{said}");
            checked += 1;
        }
    }
    assert!(checked > 10);
}
