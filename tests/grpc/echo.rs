//! An echo service with all four kinds of call, written by hand so that no `protoc` is needed.

use std::{convert::Infallible, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream, stream::BoxStream};
use http::HeaderMap;
use support::{server::*, *};
use tonic::{
    Code, Request, Response, Status, Streaming,
    body::Body,
    client::GrpcService,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::{Layer, Service, service_fn, util::BoxCloneSyncService};
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, grpc::Grpc};
use tower_keel_sim::Step;

pub type Backend = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>;
pub type Words = BoxStream<'static, Result<String, Status>>;
type Script = Arc<dyn Fn(usize) -> Step<(), Status> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Unary,
    ServerStreaming,
    ClientStreaming,
    Bidirectional,
}

pub const KINDS: [Kind; 4] =
    [Kind::Unary, Kind::ServerStreaming, Kind::ClientStreaming, Kind::Bidirectional];

/// Plays a script before it echoes, and keeps each attempt's headers.
#[derive(Clone)]
pub struct Echo {
    script: Script,
    pub attempts: Notes<HeaderMap>,
}

impl Echo {
    pub fn new(script: impl Fn(usize) -> Step<(), Status> + Send + Sync + 'static) -> Self {
        Self { script: Arc::new(script), attempts: Notes::default() }
    }

    /// Fails with `code` so many `times`.
    pub fn failing(code: Code, times: usize) -> Self {
        Self::new(move |number| {
            if number <= times { Step::err(Status::new(code, "scripted")) } else { Step::ok(()) }
        })
    }

    pub fn header(&self, name: &str) -> Vec<Option<String>> {
        self.attempts
            .all()
            .iter()
            .map(|headers| Some(headers.get(name)?.to_str().unwrap().to_owned()))
            .collect()
    }

    /// The service itself, with no socket before it.
    pub fn backend(&self) -> Backend {
        let echo = self.clone();
        Backend::new(service_fn(move |request| echo.clone().answer(request)))
    }

    pub async fn channel(&self) -> Channel {
        serve_grpc(self.backend()).await
    }

    fn answer(
        self,
        request: http::Request<Body>,
    ) -> BoxFuture<'static, Result<http::Response<Body>, Infallible>> {
        Box::pin(async move {
            let step = (self.script)(self.attempts.add(request.headers().clone()));
            let mut grpc = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
            let words = |text: String| {
                stream::iter(text.split(' ').map(|word| Ok(word.to_owned())).collect::<Vec<_>>())
            };
            Ok(match request.uri().path().rsplit('/').next().unwrap() {
                "ServerStreaming" => {
                    let handler =
                        |text: Request<String>| after(step.clone(), words(text.into_inner()));
                    grpc.server_streaming(service_fn(handler), request).await
                }
                "ClientStreaming" => {
                    let handler = async |words: Request<Streaming<String>>| {
                        let words: Vec<_> = words.into_inner().try_collect().await?;
                        after(step.clone(), words.join(" ")).await
                    };
                    grpc.client_streaming(service_fn(handler), request).await
                }
                "Bidirectional" => {
                    let handler =
                        |words: Request<Streaming<String>>| after(step.clone(), words.into_inner());
                    grpc.streaming(service_fn(handler), request).await
                }
                "Stalls" => {
                    let stall = |_| {
                        after(
                            step.clone(),
                            stream::iter([Ok("one".to_owned())]).chain(stream::pending()),
                        )
                    };
                    grpc.server_streaming(service_fn(stall), request).await
                }
                "FailsLate" => {
                    let late = |_| {
                        after(
                            step.clone(),
                            stream::iter([Ok("one".to_owned()), Err(Status::unavailable("late"))]),
                        )
                    };
                    grpc.server_streaming(service_fn(late), request).await
                }
                _ => {
                    grpc.unary(
                        service_fn(|text: Request<String>| after(step.clone(), text.into_inner())),
                        request,
                    )
                    .await
                }
            })
        })
    }
}

async fn after<T>(step: Step<(), Status>, reply: T) -> Result<Response<T>, Status> {
    step.await.map(|()| Response::new(reply))
}

pub async fn serve_grpc<S>(service: S) -> Channel
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send,
        > + Clone
        + Send
        + 'static,
{
    let (listener, address) = listen().await;
    tokio::spawn(
        Server::builder()
            .serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))),
    );
    connect(&format!("http://{address}"))
}

pub fn connect(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

/// The protocol for a service whose methods may all be repeated.
pub fn repeating() -> Grpc {
    Grpc::client().retry_codes([Code::Unavailable])
}

type Layers = (RetryBudgetLayer, RetryLayer<Grpc>, CircuitBreakerLayer<Grpc>);

/// The three layers, with delays of 1 ms.
pub fn stack<S: Clone>(protocol: Grpc, channel: S) -> <Layers as Layer<S>>::Service {
    (RetryBudgetLayer::default(), retry(protocol.clone()), CircuitBreakerLayer::new(protocol))
        .layer(channel)
}

pub trait Transport: GrpcService<Body, ResponseBody = Body> + Clone {}

impl<T: GrpcService<Body, ResponseBody = Body> + Clone> Transport for T {}

async fn client<T: Transport>(channel: &T) -> tonic::client::Grpc<T> {
    let mut client = tonic::client::Grpc::new(channel.clone());
    assert!(client.ready().await.is_ok());
    client
}

pub async fn unary(
    channel: &impl Transport,
    path: &str,
    request: Request<String>,
) -> Result<String, Status> {
    Ok(client(channel)
        .await
        .unary(request, path.parse().unwrap(), ProstCodec::default())
        .await?
        .into_inner())
}

pub async fn code_of(channel: &impl Transport, path: &str) -> Code {
    unary(channel, path, Request::new("hi".into()))
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

pub async fn streaming(
    channel: &impl Transport,
    path: &str,
    words: BoxStream<'static, String>,
) -> Result<Words, Status> {
    Ok(client(channel)
        .await
        .streaming(Request::new(words), path.parse().unwrap(), ProstCodec::default())
        .await?
        .into_inner()
        .boxed())
}

/// Sends `text` in a call of this kind, and returns the echo.
pub async fn echo(channel: &impl Transport, kind: Kind, text: &str) -> Result<String, Status> {
    let (mut client, codec) = (client(channel).await, ProstCodec::<String, String>::default());
    let path = format!("/test.Echo/{kind:?}").parse().unwrap();
    let whole = Request::new(text.to_owned());
    let words = Request::new(stream::iter(text.split(' ').map(str::to_owned).collect::<Vec<_>>()));
    let replies = match kind {
        Kind::Unary => return Ok(client.unary(whole, path, codec).await?.into_inner()),
        Kind::ClientStreaming => {
            return Ok(client.client_streaming(words, path, codec).await?.into_inner());
        }
        Kind::ServerStreaming => client.server_streaming(whole, path, codec).await?,
        Kind::Bidirectional => client.streaming(words, path, codec).await?,
    };
    Ok(replies.into_inner().try_collect::<Vec<_>>().await?.join(" "))
}

pub const UNARY: &str = "/test.Echo/Unary";

pub fn pushback(code: Code, values: &[&'static str]) -> Step<(), Status> {
    let mut status = Status::new(code, "scripted");
    for value in values {
        status.metadata_mut().append("grpc-retry-pushback-ms", value.parse().unwrap());
    }
    Step::err(status)
}
