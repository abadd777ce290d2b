//! Retries, a budget and a breaker around a closure: here a line protocol over TCP.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use tower_keel::{BoxError, CircuitBreaker, Retrier, RetryBudget, RetryPolicy, on_error};

fn main() -> Result<(), BoxError> {
    let address = start_store()?;
    let policy = RetryPolicy::builder()
        .on_retry_error(|retry, error| {
            println!("attempt {} failed: {error}; waiting {:.0?}", retry.attempt(), retry.delay())
        })
        .build()?;
    // A busy store is worth a retry, and is well. Any other error counts against it.
    let is_busy = |error: &io::Error| error.kind() == ErrorKind::ResourceBusy;
    let retrier = Retrier::new(on_error(is_busy).unwell_if(move |error| !is_busy(error)))
        .policy(policy)
        .budget(RetryBudget::default())
        .breaker(CircuitBreaker::default().circuit(address));

    // This form needs no runtime. `run` is the same for a closure that returns a future.
    println!("the store answered {:?}", retrier.run_blocking(|| read_value(address))?);
    Ok(())
}

fn read_value(address: SocketAddr) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(TcpStream::connect(address)?).read_line(&mut line)?;
    match line.trim() {
        "BUSY" => Err(ErrorKind::ResourceBusy.into()),
        value => Ok(value.to_owned()),
    }
}

fn start_store() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        ["BUSY", "BUSY", "42"].iter().try_for_each(|line| writeln!(listener.accept()?.0, "{line}"))
    });
    Ok(address)
}
