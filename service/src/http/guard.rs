//! Who may ask: whoever has the token, or else the server's own user; and the checks that keep other sites from using a visitor's browser.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::ApiError;
use super::peer::Owner;
use super::session::header_text as text;
use super::{Service, Shared, page, upload};

pub const TOKEN_VARIABLE: &str = "UNSTALL_TOKEN";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' \
                      data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn check(request: &Request, service: &Service) -> Result<(), ApiError> {
    let token = service.settings.token.as_deref();
    let (headers, refuse) = (request.headers(), |cause: &str| Err(ApiError::new(StatusCode::FORBIDDEN, cause)));
    let host = text(headers, "host").unwrap_or_default();
    // Without a token, any site could point a name of its own at 127.0.0.1.
    let is_local = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    if token.is_none() && !host.parse::<Authority>().is_ok_and(|authority| is_local(authority.host())) {
        return refuse(
            "without a token this server answers only to the host names localhost and 127.0.0.1; use one of those, or start it with UNSTALL_TOKEN set",
        );
    }
    let path = request.uri().path();
    // A proxy of that user's may speak for anyone.
    let is_proxied = ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name));
    if token.is_none() && (request.extensions().get::<Owner>().is_none() || is_proxied) && path != "/healthz" {
        return refuse(&format!(
            "without a token this server answers only to the user who started it; to share it, start it with \
             {TOKEN_VARIABLE} set"
        ));
    }
    // A sandboxed report has no cookie, and counts as another site. Its key is checked where it is answered.
    // The assets hold no secret, and without them the sign-in page could not say what a proxy does wrong.
    if path.starts_with("/api/timelines/") || path.starts_with("/assets/") {
        return Ok(());
    }
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    let follows_link = request.method() == Method::GET && text(headers, "sec-fetch-dest") == Some("document");
    if text(headers, "origin").is_some_and(|origin| !is_own(origin))
        || matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site")) && !follows_link
    {
        return refuse(
            "requests from other sites are refused; open the server's own page, and have any proxy pass the Host header on",
        );
    }
    if token.is_some_and(|token| !service.sessions.admit(headers, token)) && path != "/healthz" {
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
    let wants_page = text(request.headers(), "accept").is_some_and(|accept| accept.starts_with("text/html"));
    let response = match check(&request, &service) {
        Ok(()) => as_json(next.run(request).await).await,
        Err(refusal) => {
            upload::discard(request).await;
            refusal.into_response()
        }
    };
    let mut response = match (response.status(), response.extensions().get::<ApiError>().filter(|_| wants_page)) {
        (status @ StatusCode::UNAUTHORIZED, Some(_)) => {
            (status, [(header::WWW_AUTHENTICATE, "Bearer")], page::sign_in()).into_response()
        }
        (status, Some(error)) => (status, page::refusal(status, error.cause())).into_response(),
        (_, None) => response,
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
