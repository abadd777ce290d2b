use tower_keel::{AnyError, Retrier};

async fn write(connection: &mut String) -> std::io::Result<()> {
    connection.push('x');
    Ok(())
}

async fn save(connection: &mut String) -> std::io::Result<()> {
    Retrier::new(AnyError).run(async || write(connection).await).await
}

fn main() {}
