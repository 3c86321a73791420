//! `host completions`.

use clap_complete::Shell;

use super::{Exit, Outcome, grammar, output};

/// Print the script that has a shell complete these commands and their options
#[derive(clap::Args)]
#[command(after_help = example!(
    "completions bash > ~/.local/share/bash-completion/completions/host",
    "completions zsh > ~/.zfunc/_host",
    "completions fish > ~/.config/fish/completions/host.fish"
))]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut grammar(), "host", &mut script);
        output::bytes(&script)?;
        Ok(Exit::Done)
    }
}
