// E2B's JavaScript SDKs against the server that the E2B_ variables name, which must be on loopback.
// $SDK_FOLDER has their node_modules. Arguments choose scenarios; the default is all.
import assert from 'node:assert/strict'
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises'
import { get } from 'node:http'
import { createRequire } from 'node:module'
import { tmpdir } from 'node:os'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

const require = createRequire(`${process.env.SDK_FOLDER}/`)
const e2b = require('e2b')
const Interpreter = require('@e2b/code-interpreter').Sandbox
const { Sandbox, Template } = e2b
const same = assert.deepEqual

const API_URL = process.env.E2B_API_URL
assert(API_URL.startsWith('http://127.0.0.1:'))
// Only guards against hangs. A first create boots its image.
const PATIENCE_MS = 300_000
const LASTING = { timeoutMs: 3_000_000, requestTimeoutMs: PATIENCE_MS }
const BYTES = Uint8Array.from({ length: 100_000 }, (_, i) => i)
const metadata = { sdk: 'node', 'a b': 'c&d' }

const once = (make, made) => () => (made ??= make())
const base = once(() => Sandbox.create({ envs: { WHO: 'sandbox' }, metadata, ...LASTING }))
const interpreter = once(() => Interpreter.create(LASTING))
const encode = (string) => new TextEncoder().encode(string)

async function waitUntil(condition) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    const result = await condition()
    if (result) return result
    assert(Date.now() < deadline, 'gave up waiting')
  }
}

async function every(pages) {
  const items = []
  while (pages.hasNext) items.push(...(await pages.nextItems()))
  return items
}

async function streamInput(module, pid, pieces) {
  const input = module.streamInput(pid)
  for (const piece of pieces) await input.send(piece)
  await input.close()
}

const scenarios = {
  async commands() {
    const { commands } = await base()
    const done = await commands.run('echo "$WHO $A $PWD é"; echo warned >&2', { envs: { A: 'a b' } })
    same([done.stdout, done.stderr], ['sandbox a b /home/user é\n', 'warned\n'])
    let heard = ''
    await commands.run('id -u; pwd', { user: 'root', cwd: '/etc', onStdout: (s) => (heard += s) })
    same(heard, '0\n/etc\n')
    await assert.rejects(commands.run('exit 3'), { exitCode: 3, message: 'exit status 3' })
    await assert.rejects(commands.run('sleep 1000', { timeoutMs: 1000 }), e2b.TimeoutError)
  },

  async background_commands() {
    const { commands } = await base()
    const first = await commands.run('tac', { background: true, stdin: true, timeoutMs: 0 })
    same((await commands.list()).find(({ pid }) => pid === first.pid).args, ['-l', '-c', 'tac'])
    await first.sendStdin('1\n')
    await first.disconnect()
    const again = await commands.connect(first.pid)
    await streamInput(commands, first.pid, ['2\n', encode('3\n')])
    await again.closeStdin()
    same((await again.wait()).stdout, '3\n2\n1\n')

    const sleeper = await commands.run('sleep 1000', { background: true })
    assert(await sleeper.kill())
    await assert.rejects(sleeper.wait(), { exitCode: -1 })
    assert(!(await commands.kill(999999)))
  },

  async terminals() {
    const { pty } = await base()
    let seen = ''
    const onData = (bytes) => void (seen += Buffer.from(bytes))
    const first = await pty.create({ rows: 24, cols: 80, cwd: '/tmp', timeoutMs: 0, onData })
    await pty.sendInput(first.pid, encode('echo $PWD $(stty size)\n'))
    await waitUntil(() => seen.includes('/tmp 24 80'))
    await first.disconnect()
    const second = await pty.connect(first.pid, { onData })
    await pty.resize(first.pid, { rows: 50, cols: 132 })
    await streamInput(pty, first.pid, ['stty ', 'size\n'])
    await waitUntil(() => seen.includes('50 132'))
    assert(await pty.kill(first.pid))
    await assert.rejects(second.wait(), e2b.CommandExitError)
  },

  async files() {
    const { files } = await base()
    const odd = 'deep/a "b" é&?%.txt'
    same((await files.write(odd, 'text é', { metadata: { kind: 'note' } })).path, `/home/user/${odd}`)
    same(await files.read(odd), 'text é')
    const info = await files.getInfo(odd)
    same([info.size, info.owner, info.mode, info.metadata], [7, 'user', 0o644, { kind: 'note' }])

    await files.write('streamed', new Blob([BYTES]).stream())
    await files.write('zipped', BYTES.buffer, { gzip: true })
    same(await files.read('streamed', { format: 'bytes', gzip: true }), BYTES)
    same((await files.read('zipped', { format: 'blob' })).size, BYTES.length)
    await files.writeFiles([
      { path: 'deep/er/"one"', data: '1' },
      { path: 'empty', data: '' },
    ])
    same(await text(await files.read('deep/er/"one"', { format: 'stream' })), '1')
    same(await files.read('empty'), '')

    same([await files.makeDir('deep/new'), await files.makeDir('deep/new')], [true, false])
    await files.rename(odd, 'deep/new/moved')
    const names = (await files.list('deep', { depth: 2 })).map(({ name }) => name)
    same(names.sort(), ['"one"', 'er', 'moved', 'new'])
    await files.remove('deep')
    assert(!(await files.exists('deep')))
    await assert.rejects(files.read('deep'), e2b.FileNotFoundError)
  },

  async watches() {
    const { files } = await base()
    const events = []
    await files.makeDir('watched/below')
    const watch = await files.watchDir('watched', (e) => void events.push(e), { recursive: true })
    await files.write('watched/below/file', 'x')
    await waitUntil(() => events.some((e) => e.name === 'below/file' && e.type === 'write'))
    await watch.stop()
  },

  async signed_urls() {
    const box = await base()
    const body = new FormData()
    body.append('file', new Blob([BYTES]))
    const upload = await box.uploadUrl('signed é', { useSignatureExpiration: 3000 })
    same((await fetch(upload, { method: 'POST', body })).status, 200)
    const url = await box.downloadUrl('signed é')
    same(new Uint8Array(await (await fetch(url)).arrayBuffer()), BYTES)
    same((await fetch(url.replace('signed', 'other'))).status, 401)
  },

  async ports() {
    const box = await base()
    await box.files.write('one_page.py', await readFile(new URL('one_page.py', import.meta.url), 'utf8'))
    await (await box.commands.run('python3 -S one_page.py', { background: true })).disconnect()
    await waitUntil(() => box.files.exists('listening'))
    const reply = await new Promise((resolve, reject) =>
      get(`${API_URL}/a?b=c`, { headers: { host: box.getHost(8000) } }, resolve).on('error', reject),
    )
    assert.match(await text(reply), /^GET \/a\?b=c /)
  },

  async lifecycle() {
    const box = await base()
    const info = await box.getInfo()
    same([info.state, info.metadata, info.memoryMB], ['running', metadata, 512])
    await box.setTimeout(6_000_000)
    assert((await Sandbox.getInfo(box.sandboxId)).endAt - info.endAt > 2_000_000)
    const sample = await waitUntil(async () => (await box.getMetrics()).at(-1))
    assert(sample.memUsed > 0 && sample.memUsed <= sample.memTotal)

    await box.files.write('/dev/shm/word', 'kept')
    same([await box.pause(), await box.pause(), await box.isRunning()], [true, false, false])
    same((await every(Sandbox.list({ query: { metadata, state: ['paused'] } }))).length, 1)
    const again = await Sandbox.connect(box.sandboxId, LASTING)
    same(await again.files.read('/dev/shm/word'), 'kept')

    const [child] = await box.fork({ timeoutMs: LASTING.timeoutMs })
    same((await child.commands.run('echo $WHO $(</dev/shm/word)')).stdout, 'sandbox kept\n')
    const family = await every(Sandbox.list({ query: { metadata }, limit: 1 }))
    same(family.map((entry) => entry.sandboxId), [child.sandboxId, box.sandboxId])
    same([await child.kill(), await child.kill(), await child.isRunning()], [true, false, false])
    await assert.rejects(child.getInfo(), e2b.SandboxNotFoundError)
    await assert.rejects(child.commands.run('true'), e2b.SandboxNotRunningError)
  },

  async snapshots() {
    const box = await base()
    await box.files.write('/dev/shm/word', 'then')
    const { snapshotId } = await box.createSnapshot()
    await box.files.write('/dev/shm/word', 'now')
    same((await every(box.listSnapshots())).map((entry) => entry.snapshotId), [snapshotId])
    const lifecycle = { onTimeout: 'pause', autoResume: true }
    const clone = await Sandbox.create(snapshotId, { lifecycle, ...LASTING })
    await clone.setTimeout(0)
    await waitUntil(async () => (await clone.getInfo()).state === 'paused')
    same(await clone.files.read('/dev/shm/word'), 'then')
    await clone.kill()
    assert(await Sandbox.deleteSnapshot(snapshotId))
    assert(!(await Sandbox.deleteSnapshot(snapshotId)))
  },

  async network() {
    const box = await base()
    const host = 'api.example.test'
    const rules = { [host]: [{ transform: { headers: { Authorization: 'Bearer word' } } }] }
    await box.updateNetwork({ allowOut: [host], denyOut: [e2b.ALL_TRAFFIC], rules })
    same((await box.getInfo()).network.allowOut, [host])
    await assert.rejects(box.updateNetwork({ allowOut: ['beyond.invalid'] }), /beyond.invalid/)
    await box.updateNetwork({ allowInternetAccess: false })
  },

  async templates() {
    const name = 'tool-node'
    const logs = []
    const folder = await mkdtemp(`${tmpdir()}/context-`)
    await writeFile(`${folder}/greeting`, 'hello')
    const recipe = Template({ fileContextPath: folder })
      .fromTemplate('base')
      .copy('greeting', '/srv/')
      .runCmd('echo building; cp /srv/greeting /copy', { user: 'root' })
    const options = { cpuCount: 1, memoryMB: 512, onBuildLogs: (e) => logs.push(e.message.trim()) }
    const built = await Template.build(recipe, name, options).finally(() => rm(folder, { recursive: true }))
    assert(logs.includes('building'))
    same([await Template.exists(name), await Template.exists('unbuilt')], [true, false])
    same((await Template.getBuildStatus(built)).status, 'ready')
    await Template.assignTags(name, ['stable', 'spare'])
    await Template.removeTags(name, 'spare')
    same((await Template.getTags(built.templateId)).map(({ tag }) => tag).sort(), ['default', 'stable'])
    const box = await Sandbox.create(`${name}:stable`, LASTING)
    same(await box.files.read('/copy'), 'hello')
  },

  async run_code() {
    const box = await interpreter()
    const first = await box.runCode("import os; x = 6; print(os.environ['A']); x * 7", { envs: { A: 'a' } })
    same([first.text, first.logs.stdout, first.error], ['42', ['a\n'], undefined])
    same((await box.runCode('x / 0')).error.name, 'ZeroDivisionError')
    const context = await box.createCodeContext({ cwd: '/tmp' })
    const isListed = async () => (await box.listCodeContexts()).some(({ id }) => id === context.id)
    assert(await isListed())
    same((await box.runCode('import os; y = 1; os.getcwd()', { context })).text, "'/tmp'")
    await box.restartCodeContext(context)
    same((await box.runCode('y', { context })).error.name, 'NameError')
    await box.removeCodeContext(context)
    assert(!(await isListed()))
  },

  async git() {
    const { git, files } = await interpreter()
    await git.init('work', { initialBranch: 'main' })
    await files.write('work/file', 'first')
    await git.add('work')
    await git.commit('work', 'First', { authorName: 'Tester', authorEmail: 'tester@example.test' })
    const status = await git.status('work')
    same([status.currentBranch, status.isClean], ['main', true])
  },

  async refusals() {
    const box = await base()
    for (const refused of [
      () => Sandbox.create({ volumeMounts: { '/v': 'v' } }),
      () => box.pause({ keepMemory: false }),
      () => e2b.Volume.create('v'),
      () => e2b.Secret.create('s', 'value'),
    ])
      await assert.rejects(refused, /this server/)
    await assert.rejects(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), e2b.AuthenticationError)
  },
}

let failed = false
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(scenarios)) {
  const began = Date.now()
  try {
    await scenarios[name]()
    console.log(`passed ${((Date.now() - began) / 1000).toFixed(1).padStart(5)} s  ${name}`)
  } catch (error) {
    failed = true
    console.log(`FAILED ${name}\n`, error)
  }
}
for (const { sandboxId } of await every(Sandbox.list())) await Sandbox.kill(sandboxId)
process.exit(Number(failed))
