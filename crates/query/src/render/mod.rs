//! Presents pages, histories and site reports as serializable views and as Markdown.

pub mod history;
pub mod markdown;
mod report_markdown;
pub mod view;
