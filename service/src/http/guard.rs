//! Who may ask: the token, and the checks that keep other sites from using a visitor's browser.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::ApiError;
use super::{Shared, page, upload};

pub const TOKEN_VARIABLE: &str = "UNSTALL_TOKEN";
const COOKIE: &str = "unstall_session=";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' \
                      data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// What a browser holds in place of the token. Hashes compare in constant time.
fn session(token: &str) -> blake3::Hash {
    blake3::derive_key("unstall session cookie", token.as_bytes()).into()
}

fn is_signed_in(headers: &HeaderMap, token: &str) -> bool {
    let bearer = text(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let cookies = text(headers, "cookie")
        .unwrap_or_default()
        .split(';')
        .filter_map(|cookie| blake3::Hash::from_hex(cookie.trim().strip_prefix(COOKIE)?).ok());
    bearer.map(|(_, given)| session(given.trim())).into_iter().chain(cookies).any(|given| given == session(token))
}

fn check(request: &Request, token: Option<&str>) -> Result<(), ApiError> {
    let (headers, refuse) = (request.headers(), |cause: &str| Err(ApiError::new(StatusCode::FORBIDDEN, cause)));
    let host = text(headers, "host").unwrap_or_default();
    // Without a token, any site could point a name of its own at 127.0.0.1.
    let is_local = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    if token.is_none() && !host.parse::<Authority>().is_ok_and(|authority| is_local(authority.host())) {
        return refuse("without a token this server answers only to the host names localhost and 127.0.0.1");
    }
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    let follows_link = request.method() == Method::GET && text(headers, "sec-fetch-dest") == Some("document");
    if text(headers, "origin").is_some_and(|origin| !is_own(origin))
        || matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site")) && !follows_link
    {
        return refuse("requests from other sites are refused");
    }
    let path = request.uri().path();
    if token.is_some_and(|token| !is_signed_in(headers, token)) && path != "/healthz" && !path.starts_with("/assets/") {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            format!(
                "this server needs its token: send `Authorization: Bearer TOKEN`, or set {TOKEN_VARIABLE} for \
                 `unstall upload`"
            ),
        ));
    }
    Ok(())
}

/// axum words its own refusals, such as that of a bad query, as plain text.
async fn as_json(response: Response) -> Response {
    let is_ours =
        text(response.headers(), "content-type").is_some_and(|kind| kind.contains("json") || kind.contains("html"));
    if response.status().as_u16() < 400 || is_ours {
        return response;
    }
    let status = response.status();
    let said = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let cause = if said.is_empty() {
        status.canonical_reason().unwrap_or_default().into()
    } else {
        String::from_utf8_lossy(&said)
    };
    ApiError::new(status, cause).into_response()
}

pub async fn guard(State(service): Shared, request: Request, next: Next) -> Response {
    let mut response = match check(&request, service.settings.token.as_deref()).map_err(IntoResponse::into_response) {
        Ok(()) => as_json(next.run(request).await).await,
        Err(refusal)
            if refusal.status() == StatusCode::UNAUTHORIZED
                && text(request.headers(), "accept").is_some_and(|accept| accept.contains("text/html")) =>
        {
            (refusal.status(), [(header::WWW_AUTHENTICATE, "Bearer")], page::sign_in()).into_response()
        }
        Err(refusal) => {
            upload::discard(request).await;
            refusal
        }
    };
    let policies = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    for (name, value) in policies {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Trade the token for a cookie, as the web page does.
#[utoipa::path(post, path = "/api/session", responses((status = 204, description = "The cookie is set"), (status = 401, description = "Wrong token", body = ApiError)))]
pub async fn sign_in(State(service): Shared, headers: HeaderMap) -> Response {
    let secure =
        if text(&headers, "origin").is_some_and(|origin| origin.starts_with("https:")) { "; Secure" } else { "" };
    let cookie = service.settings.token.as_deref().map(|token| {
        [(header::SET_COOKIE, format!("{COOKIE}{}; Path=/; HttpOnly; SameSite=Lax{secure}", session(token)))]
    });
    (StatusCode::NO_CONTENT, cookie, ()).into_response()
}
