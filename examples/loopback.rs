//! The server that each short example runs against.

use tower_keel::http::ReqwestClient;

/// Serves `app` on a free loopback port, and returns its URL.
pub async fn serve(app: axum::Router) -> std::io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// A client for that server.
pub fn client() -> reqwest::Result<ReqwestClient> {
    ReqwestClient::from_builder(reqwest::Client::builder().no_proxy())
}
