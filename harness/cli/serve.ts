import { Command } from 'commander'

export function createServeCommand(): Command {
  const appendModel = (model: string, models: string[] = []) => [...models, model]
  return new Command('serve')
    .description('run a worker for clients on other machines; the token is read from CLAIMCHECK_TOKEN')
    .option('--host <address>', 'the address to listen on; 0.0.0.0 for every interface', '127.0.0.1')
    .option('--port <number>', 'the port to listen on; 0 for any free port', '8377')
    .option('--device <name>', 'the device: auto, cpu, mps, cuda or cuda:N', 'auto')
    .option('--precision <name>', 'the precision: auto, float32 or bfloat16', 'auto')
    .option(
      '--model <name>',
      'serve only this Hub id or directory; may be repeated (default: any Hub model)',
      appendModel,
    )
    .option(
      '--home <directory>',
      'the directory for adapters and training checkpoints (default: in the user cache directory)',
    )
    .option('--ray <host:port>', 'run jobs on this Ray cluster, with a persistent worker on each GPU')
    .action(async (options: unknown) => {
      const { serveWorker } = await import('../backend/worker/serve.ts')
      await serveWorker(options)
    })
}
