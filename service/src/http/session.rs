//! What stands in for the token in a browser: a cookie, and for a sandboxed report a key.

use std::collections::BTreeSet;
use std::sync::Mutex;

use axum::extract::State;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};

use super::Shared;
use super::error::ApiError;
use super::jobs::{blocking, lock};
use crate::store::new_id;

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Hashes compare in constant time.
fn seal(token: &str, session: &str) -> blake3::Hash {
    blake3::derive_key("unstall session cookie", format!("{session} {token}").as_bytes()).into()
}

/// It opens one trace's timeline, and nothing else. Without a token, the id is the secret.
pub fn timeline_key(token: Option<&str>, id: &str) -> blake3::Hash {
    blake3::derive_key("unstall timeline key", format!("{id} {}", token.unwrap_or_default()).as_bytes()).into()
}

/// A host's ports share their cookies, so the name has the port in it.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = header_text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    format!("unstall_session_{}", host.and_then(|host| host.port_u16()).unwrap_or(0))
}

/// The sessions whose cookies a request has. A cookie is a random id, a dot, and the id sealed with the token.
fn sessions<'a>(headers: &'a HeaderMap, token: &'a str) -> impl Iterator<Item = &'a str> {
    // Other programs' cookies may hold any bytes.
    let all = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let own_name = cookie_name(headers);
    let cookies = all.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
    let own = cookies.filter(move |(name, _)| *name == own_name).filter_map(|(_, value)| value.split_once('.'));
    own.filter(|(id, given)| blake3::Hash::from_hex(given).is_ok_and(|given| given == seal(token, id)))
        .map(|(id, _)| id)
}

/// The sessions that have been signed out.
pub struct Sessions(pub Mutex<BTreeSet<String>>);

impl Sessions {
    pub fn admit(&self, headers: &HeaderMap, token: &str) -> bool {
        let bearer = header_text(headers, "authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        bearer.is_some_and(|(_, given)| seal(given.trim(), "") == seal(token, ""))
            || sessions(headers, token).any(|id| !lock(&self.0).contains(id))
    }
}

fn set_cookie(headers: &HeaderMap, value: &str) -> (header::HeaderName, String) {
    let is_secure = header_text(headers, "origin").is_some_and(|origin| origin.starts_with("https:"));
    let name = cookie_name(headers);
    let secure = if is_secure { "; Secure" } else { "" };
    (header::SET_COOKIE, format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax{secure}"))
}

/// Trade the token for a cookie, as the web page does.
#[utoipa::path(post, path = "/api/session", responses((status = 204, description = "The cookie is set"), (status = 401, description = "Wrong token", body = ApiError)))]
pub async fn sign_in(State(service): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    let (token, id) = (service.settings.token.as_deref(), new_id()?);
    let cookie = token.map(|token| set_cookie(&headers, &format!("{id}.{}", seal(token, &id))));
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookie)).into_response())
}

/// End the cookie's session, so that a copy of it stops working too.
#[utoipa::path(delete, path = "/api/session", responses((status = 204, description = "The cookie is gone")))]
pub async fn sign_out(State(service): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    let cookies = [set_cookie(&headers, "; Max-Age=0")];
    let end = move || {
        let mut ended = lock(&service.sessions.0);
        ended.extend(service.settings.token.iter().flat_map(|token| sessions(&headers, token)).map(str::to_owned));
        Ok(service.jobs.store.keep_signed_out(&ended)?)
    };
    blocking(end).await?;
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)).into_response())
}
