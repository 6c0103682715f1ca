//! The values that every page template needs: the visitor's language, and whether the data is
//! the demo's synthetic data.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Uri, header};
use axum_extra::headers::{Cookie, HeaderMapExt};
use tochi_model::Lang;

use crate::error::Error;
use crate::state::AppState;

/// The context of one page request. The language comes from the `lang` parameter, or else the
/// cookie, or else `Accept-Language`.
pub struct RequestContext {
    pub lang: Lang,
    pub is_synthetic: bool,
    /// The query string of the same page in the other language.
    pub language_switch_query: String,
}

impl RequestContext {
    /// Returns the language by value. Templates pass a field by reference, so they call this
    /// instead.
    pub fn lang(&self) -> Lang {
        self.lang
    }

    /// Translates: returns whichever of the two texts is in the visitor's language.
    pub fn t(&self, english: &'static str, japanese: &'static str) -> &'static str {
        self.lang.pick(english, japanese)
    }

    /// Returns the language that the query parameter `lang` selects.
    pub fn parse_lang_parameter(uri: &Uri) -> Option<Lang> {
        uri.query()?.split('&').find_map(|pair| pair.strip_prefix("lang=")?.parse().ok())
    }
}

impl FromRequestParts<Arc<AppState>> for RequestContext {
    type Rejection = Error;

    async fn from_request_parts(
        Parts { uri, headers, .. }: &mut Parts,
        state: &Arc<AppState>,
    ) -> Result<Self, Error> {
        let get_cookie_lang = || headers.typed_get::<Cookie>()?.get("lang")?.parse().ok();
        // Browsers list the languages in order of preference. A tag such as `ja-JP` starts with the
        // two-letter language code.
        let get_accepted_lang = || {
            headers
                .get(header::ACCEPT_LANGUAGE)?
                .to_str()
                .ok()?
                .split(',')
                .find_map(|tag| tag.trim().get(..2)?.parse().ok())
        };
        let lang: Lang = Self::parse_lang_parameter(uri)
            .or_else(get_cookie_lang)
            .or_else(get_accepted_lang)
            .unwrap_or_default();
        let other_pairs = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.starts_with("lang="));
        let language_switch_query = format!(
            "?{}",
            other_pairs.chain([lang.pick("lang=ja", "lang=en")]).collect::<Vec<_>>().join("&")
        );
        Ok(Self {
            lang,
            language_switch_query,
            is_synthetic: state.get_cached_live().await?.is_synthetic,
        })
    }
}
