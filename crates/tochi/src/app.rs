//! The state that all commands share: the store's location, the settings, the recipes (layer
//! configurations) and the console.

use anyhow::Result;
use tochi_pipeline::run::launch::Launcher;
use tochi_pipeline::{Context, Progress};
use tochi_sources::RecipeCatalog;
use tochi_store::{Location, Store};

use crate::output::console::Console;
use crate::settings::Settings;

/// What a command needs besides its own arguments.
pub struct App {
    pub location: Location,
    /// The settings, with the global flags applied.
    pub settings: Settings,
    pub recipes: RecipeCatalog,
    pub console: Console,
}

impl App {
    /// Opens the existing store for reading.
    pub fn open_store(&self) -> Result<Store> {
        Store::open(&self.location)
    }

    /// Opens the existing store for writing.
    pub fn open_writable_store(&self) -> Result<Store> {
        Store::open_writable(&self.location)
    }

    /// Creates a pipeline context. It always has the fetch settings, since any command that processes the
    /// queue may find a download job in it.
    pub fn create_context<'a>(
        &self,
        store: &'a Store,
        progress: &'a dyn Progress,
    ) -> Result<Context<'a>> {
        Ok(Context::new(store, progress)
            .with_fetch_settings(self.settings.get_fetch_settings()?.clone())
            .with_recipes(self.recipes.clone()))
    }

    /// Calls `work` with a context for `store`, and closes its progress display before returning.
    pub fn with_context<T>(
        &self,
        store: &Store,
        work: impl FnOnce(&Context<'_>) -> Result<T>,
    ) -> Result<T> {
        let progress = self.console.create_progress();
        work(&self.create_context(store, &progress)?)
    }

    /// Creates the launcher for runs that may have to create the store.
    pub fn create_launcher(&self) -> Result<Launcher<'_>> {
        let console = self.console;
        Ok(Launcher {
            location: &self.location,
            fetch_settings: self.settings.get_fetch_settings()?,
            recipes: &self.recipes,
            create_progress: Box::new(move || Box::new(console.create_progress())),
        })
    }
}
