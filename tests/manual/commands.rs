//! Command lines in `--help` and in the pages, against the real grammar; and completions.

use clap::Command;
use millrace::cli::grammar;

use super::assert_none;
use super::page::Page;
use crate::support::{Folder, Running};

/// Every command, with the words that lead to it.
fn tree(words: String, command: &Command) -> Vec<(String, &Command)> {
    let below =
        command.get_subcommands().flat_map(|it| tree(format!("{words} {}", it.get_name()), it));
    std::iter::once((words.clone(), command)).chain(below).collect()
}

/// Parses each `host` command in a line of shell.
fn parse(line: &str) -> Result<(), String> {
    let words = shlex::split(line).ok_or_else(|| format!("`{line}` has an open quote"))?;
    let commands = words.split(|word| ["|", "||", "&", "&&", "<", ">"].contains(&word.as_str()));
    for words in commands.filter(|words| words.first().is_some_and(|word| word == "host")) {
        grammar().try_get_matches_from(words).map_err(|error| format!("`{line}`: {error}"))?;
    }
    Ok(())
}

#[test]
fn every_command_has_an_example_of_itself_that_parses() {
    let grammar = grammar();
    let mut faults = Vec::new();
    for (words, command) in tree("host".into(), &grammar) {
        let help = command.clone().render_long_help().to_string();
        let (_, examples) = help.split_once("\nExample:\n").unwrap_or_default();
        let examples =
            Vec::from_iter(examples.lines().take_while(|it| !it.is_empty()).map(str::trim));
        if examples.is_empty() || !examples.iter().all(|it| it.starts_with(&words)) {
            faults.push(format!("`{words}` needs examples of itself, and has {examples:?}"));
        }
        faults.extend(examples.into_iter().filter_map(|example| parse(example).err()));
    }
    assert_none(faults);
}

#[test]
fn every_command_in_a_block_parses_also_if_it_is_not_run() {
    let blocks = Page::all().into_iter().flat_map(|page| page.blocks);
    assert_none(blocks.flat_map(|block| {
        let faults = block.steps().into_iter().filter_map(|step| parse(&step.command).err());
        faults.map(move |fault| format!("{}: {fault}", block.place))
    }));
    assert!(parse("echo 1 | host queue put --no-such-option").is_err());
}

/// Prose has placeholders and leaves arguments out, so only its verbs and options are looked up.
#[test]
fn every_command_and_option_in_the_prose_exists() {
    let mut grammar = grammar();
    grammar.build();
    let mut faults = Vec::new();
    for page in Page::all() {
        for span in page.spans().filter(|span| span.starts_with("host ")) {
            let mut command = &grammar;
            for word in span.split_whitespace().skip(1) {
                let exists = if let Some(long) = word.strip_prefix("--") {
                    command.get_arguments().any(|it| it.get_long() == long.split('=').next())
                } else if command.has_subcommands() && word.starts_with(char::is_lowercase) {
                    let verbs = word.split("\\|").map(|verb| command.find_subcommand(verb));
                    verbs.collect::<Option<Vec<_>>>().map(|verbs| command = verbs[0]).is_some()
                } else {
                    true
                };
                faults.extend((!exists).then(|| format!("{}: `{word}` in `{span}`", page.name)));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_reference_names_every_command() {
    let page = Page::all().into_iter().find(|page| page.name == "docs/cli.md").unwrap();
    let named = Vec::from_iter(page.spans().flat_map(|span| span.split([' ', '\\', '|'])));
    let grammar = grammar();
    let commands = tree("host".into(), &grammar).into_iter();
    assert_none(commands.filter(|(_, it)| !named.contains(&it.get_name())).map(|(words, _)| words));
}

#[test]
fn bash_completes_verbs_options_and_choices() {
    let folder = Folder::with_config("");
    folder.write("host.bash", folder.run(&["completions", "bash"]).ok().stdout);
    for (line, offered) in [
        ("host queue resol", "resolve-error"),
        ("host scrap replay --ed", "--edited"),
        ("host plugin new --lang py", "python"),
    ] {
        let script = format!(
            "source host.bash; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _host host \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD - 1]}}\"
             echo \"${{COMPREPLY[@]}}\""
        );
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", &script]).current_dir(folder.root()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), offered, "{output:?}");
    }
}

#[test]
fn every_shell_has_completions_and_a_closed_pipe_is_no_failure() {
    let folder = Folder::with_config("");
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(folder.run(&["completions", shell]).ok().stdout.contains("resolve-error"));
    }
    assert!(folder.run(&["completions", "dos"]).exits(2).stderr.contains("bash"));
    let (_, closed) = std::io::pipe().unwrap();
    let ran = Running::start(folder.command(&["completions", "bash"]).stdout(closed)).wait();
    assert_eq!(ran.ok().stderr, "");
}
