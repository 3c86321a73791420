//! Every route, and the OpenAPI document that they make.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use percent_encoding::percent_decode_str;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, Required, ResponseBuilder};
use utoipa::{OpenApi as _, PartialSchema};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::access::Need;
use super::refusal::{Refusal, Replied, invalid};
use super::{
    commands, controls, dashboard, inspect, loaders, metrics, queues, scrap, state, store, streams,
};
use crate::{Client, Error};

/// A route can be added only with its need.
#[derive(Default)]
pub struct Routes(OpenApiRouter<Client>);

impl Routes {
    pub fn add(self, need: Need, (schemas, mut paths, route): UtoipaMethodRouter<Client>) -> Self {
        let requirement = match need {
            Need::Nothing => SecurityRequirement::default(),
            _ => SecurityRequirement::new("token", [need.role().as_str()]),
        };
        for PathItem { get, post, delete, .. } in paths.paths.values_mut() {
            for operation in [get, post, delete].into_iter().flatten() {
                operation.security = Some(vec![requirement.clone()]);
            }
        }
        Self(self.0.routes((schemas, paths, need.guard(route))))
    }

    /// Lets the handlers so far take `value` as an `Extension`.
    pub fn sharing(self, value: impl Clone + Send + Sync + 'static) -> Self {
        Self(self.0.layer(Extension(value)))
    }
}

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "Millrace"), components(schemas(Error)))]
struct Document;

pub fn router(host: &Client) -> Router {
    let all = [
        controls::routes(),
        loaders::routes(),
        commands::routes(),
        queues::routes(),
        streams::routes(),
        scrap::routes(),
        state::routes(),
        store::routes(),
        inspect::routes(),
        metrics::routes(),
    ];
    let first = OpenApiRouter::with_openapi(Document::openapi());
    let (router, mut document) =
        all.into_iter().fold(first, |all, more| all.merge(more.0)).split_for_parts();
    complete(&mut document);
    let document = Arc::new(document);
    router
        .route_layer(middleware::map_request_with_state(document.clone(), check_query))
        .route("/openapi.json", Need::Look.guard(get(async move || Json(document))))
        .merge(dashboard::router())
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
        .with_state(host.clone())
}

/// Adds what all operations have in common.
fn complete(document: &mut OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = Content::new(Some(Ref::from_schema_name("Error")));
    let refusal =
        ResponseBuilder::new().description("A refusal").content("application/json", error).build();
    let text = |name: &str| ParameterBuilder::new().name(name).schema(Some(String::schema()));
    for (path, PathItem { get, post, delete, .. }) in &mut document.paths.paths {
        let steps = || path.split('/').filter(|step| !["", "v1"].contains(step));
        let variable = steps().find_map(|step| step.strip_prefix('{')?.strip_suffix('}'));
        for (method, operation) in [("get", get), ("post", post), ("delete", delete)] {
            let Some(operation) = operation else { continue };
            let words = steps().map(|step| step.trim_matches(['{', '}']));
            operation.operation_id =
                Some(Vec::from_iter([method].into_iter().chain(words)).join("-"));
            operation.tags = Some(steps().take(1).map(str::to_owned).collect());
            for (status, response) in &mut operation.responses.responses {
                // OpenAPI requires a description, and most responses need none but their status.
                if let (RefOr::T(response), Ok(status)) = (response, status.parse::<StatusCode>())
                    && response.description.is_empty()
                {
                    response.description = status.canonical_reason().unwrap_or_default().to_owned();
                }
            }
            operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
            let parameters = operation.parameters.get_or_insert_default();
            if let Some(name) = variable {
                let variable = text(name).parameter_in(ParameterIn::Path).required(Required::True);
                parameters.insert(0, variable.build().into());
            }
            if path.starts_with("/v1/queues/") || path.starts_with("/v1/nodes/") {
                let about =
                    "The queue's name, with `-` in the path: for `.` and `..`, which paths lose";
                let queue =
                    text("queue").parameter_in(ParameterIn::Query).required(Required::False);
                parameters.push(queue.description(Some(about)).build().into());
            }
        }
    }
}

fn query_names(operation: &Operation) -> impl Iterator<Item = &str> {
    operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
        RefOr::T(it) if it.parameter_in == ParameterIn::Query => Some(&*it.name),
        _ => None,
    })
}

/// Refuses a parameter that the route does not document, as a misspelt one would do no harm only
/// by luck.
async fn check_query(State(document): State<Arc<OpenApi>>, request: Request) -> Replied<Request> {
    let Some(query) = request.uri().query() else { return Ok(request) };
    let path = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let item = path.and_then(|path| document.paths.paths.get(path));
    let Some(operation) = item.and_then(|item| match *request.method() {
        Method::GET | Method::HEAD => item.get.as_ref(),
        Method::POST => item.post.as_ref(),
        Method::DELETE => item.delete.as_ref(),
        _ => None,
    }) else {
        return Ok(request);
    };
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let name = pair.split('=').next().unwrap_or_default();
        if !query_names(operation).any(|known| known == name) {
            return invalid(match Vec::from_iter(query_names(operation)).join("`, `") {
                known if known.is_empty() => {
                    format!("there is no parameter `{name:.80}`; this takes none")
                }
                known => format!("there is no parameter `{name:.80}`; this takes `{known}`"),
            });
        }
        if percent_decode_str(pair).decode_utf8().is_err() {
            return invalid(format!("the parameter `{name}` is not UTF-8"));
        }
    }
    Ok(request)
}

async fn no_such_route(uri: Uri) -> Refusal {
    let fix = "/openapi.json lists the routes, and a `/` in a name is written %2F";
    Error::not_found(format!("there is no route `{:.200}`; {fix}", uri.path())).into()
}

async fn no_such_method(method: Method) -> Refusal {
    let cause = format!("this route does not take {method}; the `Allow` header has its methods");
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, cause)
}
